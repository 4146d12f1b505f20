# Preza and Conchello, Fig. 1: three spheres through the strata model, and each by one convolution.
input:
  simulate: {specimen: three-spheres, shape: [128, 128, 128], oversample: 1, noise: false}
  voxel_um: [0.09, 0.09, 0.09]
  first_focus_um: -4.32
  z_direction: into-sample
  background: 0
microscope:
  name: widefield
  na: 1.4
  immersion_index: 1.515
  sample_index: 1.33
  emission_nm: 530
  aberrations: none
operator: {name: strata, spacing_um: 0.45}
figures: [superposition]
output: preza-spheres
