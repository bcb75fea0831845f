from wavemdp.summaries import summarise

__all__ = ["summarise"]
