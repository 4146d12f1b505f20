# Preza and Conchello, Fig. 2: the axial asymmetry of a 4 um bead in optical cement.
input:
  # As in the paper, the image is formed on voxels of 0.06 um and binned to the camera's.
  simulate: {specimen: large-bead, shape: [128, 128, 128], oversample: 2, noise: false}
  voxel_um: [0.12, 0.12, 0.12]
  first_focus_um: -5.4
  z_direction: into-sample
  background: 0
microscope:
  name: widefield
  na: 1.4
  immersion_index: 1.515
  sample_index: 1.4
  emission_nm: 530
  aberrations: none
operator: {name: strata, spacing_um: 0.3}
figures: [axial-asymmetry]
output: preza-bead
