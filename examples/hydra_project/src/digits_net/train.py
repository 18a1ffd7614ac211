"""Run from the project's root: PYTHONPATH=src python src/digits_net/train.py optim.lr=0.01"""

import logging

import hydra
from omegaconf import DictConfig
from sklearn.datasets import load_digits

from digits_net import model

log = logging.getLogger(__name__)


@hydra.main(version_base=None, config_path="../../conf", config_name="config")
def main(config: DictConfig) -> None:
    images, labels = load_digits(return_X_y=True)
    images, classifier = images / 16, model.build(config)
    for _ in range(config.epochs):
        classifier.partial_fit(images[:1400], labels[:1400], classes=range(10))
        log.info("Validation accuracy is %.4f", classifier.score(images[1400:], labels[1400:]))


if __name__ == "__main__":
    main()
