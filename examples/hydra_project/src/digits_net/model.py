from omegaconf import DictConfig
from sklearn.neural_network import MLPClassifier


def build(config: DictConfig) -> MLPClassifier:
    return MLPClassifier(
        list(config.model.hidden),
        config.model.activation,
        learning_rate_init=config.optim.lr,
        alpha=config.optim.weight_decay,
        batch_size=32,
        random_state=0,
    )
