from tests.support.experiments import ReproductionLab as Lab

__all__ = ["Lab"]
