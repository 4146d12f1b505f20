# A simulated pollen grain, seen through seven lenslets in the pupil and restored as a volume.
input:
  simulate:
    specimen: {name: pollen, diameter_um: 24}
    shape: [1, 248, 248]
    peak_counts: 2000
    background_counts: 5
    offset_counts: 100
  voxel_um: [null, 0.4, 0.4]
microscope:
  name: fourier-light-field
  path: fourier-psf.tif         # A bead by wave optics at NA 0.8, with noise and an offset.
  z_um: {start: -12, stop: 12, step: 2}
output: refocal-demo/fourier-pollen.ome.tif
