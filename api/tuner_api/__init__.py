"""The REST API and the status page. They read and write SQL, and never import torch, Ray or users' code."""
