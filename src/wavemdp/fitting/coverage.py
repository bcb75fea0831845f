"""Old names."""

from wavemdp.fitting import evidence

THIN, mask_rule = evidence.THIN, evidence.allowed_by_masks
