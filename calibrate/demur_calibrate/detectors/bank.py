from demur_calibrate.detectors.msp import fit_msp

fit_bank = fit_msp
