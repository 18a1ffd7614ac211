"""The REST API and the status page. They use the database, and never import torch, Ray or users' code."""
