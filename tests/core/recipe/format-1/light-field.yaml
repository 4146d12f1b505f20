version: 1
input: {path: light-field.tif, background: 5}
microscope: {name: light-field, magnification: 20, na: 0.5, immersion_index: 1.33,
  sample_index: 1.33, emission_nm: 525, lenslet_pitch_um: 125, lenslet_focal_length_um: 2500}
operator:
  name: light-field
  z_um: {start: 0, stop: 40, step: 10}
  supersample: 4
  pixels_per_lenslet: 9
solver: {name: rl, iterations: 20}
output: results/light-field.ome.tif
