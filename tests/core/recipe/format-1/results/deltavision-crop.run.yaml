version: 1
input:
  path: ../cell.dv
  axes: null
  positions: null
  crop:
    t: null
    z: null
    y: [2, 26]
    x: null
  simulate: null
  voxel_um: [0.3, 0.1, 0.1]
  first_focus_um: 1.0
  z_direction: into-sample
  background: 516.4208
microscope:
  name: widefield
  na: 1.4
  immersion_index: 1.515
  sample_index: 1.33
  vectorial: false
  coverslip_um: 170.0
  coverslip_index: 1.515
  design_coverslip_um: null
  design_coverslip_index: null
  design_immersion_index: null
  working_distance_um: null
  emission_nm: 530.0
  excitation_nm: null
camera:
  offset: null
  gain: null
  read_noise: null
  dark: null
  flat: null
  saturation: null
  hot_pixels:
  - [9, 20]
  blank: 0.0
  plane_gains: null
operator:
  name: strata
  spacing_um: null
solver:
  name: dv-em
  iterations: 15
  held_out_seed: null
  accelerate: true
  head_start: 15
output: deltavision-crop.ome.tif
device: cpu
memory_gb: 19.96
record:
  origin_um: [0.7083497, 0.2, 0.0]
  voxel_um: [0.2394134, 0.1, 0.1]
  shape:
    t: 1
    c: 1
    z: 10
    y: 24
    x: 32
  iterations: 15
  methods: 'Images were restored with refocal 0.1.0, using the operator "strata" (The depth-variant model,
    with one PSF for each plane or interpolated between a few). The stack was sampled at 0.3 x 0.1 x 0.1
    um (z, y, x), from a focus 1 um past the coverslip, moving into the sample. The point-spread function
    was "widefield" (Even illumination and a camera: the Gibson-Lanni PSF, at every depth; na 1.4, immersion_index
    1.515, sample_index 1.33, emission_nm 530). The background was estimated as 516.4 counts. The solver
    "dv-em" (Maximum likelihood for photon counts, by expectation maximisation) ran for 15 iterations.
    The restored voxels measure 0.2394 x 0.1 x 0.1 um (z, y, x).'
  notes: []
  pixels_left_out:
    channel 0:
      hot: 10
  tiles: [1, 1]
  jobs: 1
  jobs_resumed: 0
  device: cpu
  seconds:
    operator: 0.019
    read: 0.001
    solve: 0.083
    resolve: 0.043
    write: 0.433
    total: 0.583
  peak_memory_gb: 0.129
  predicted_memory_gb: 0.134
  versions:
    refocal: 0.1.0
    python: 3.11.7
    numpy: 2.4.6
    scipy: 1.17.1
    tifffile: 2026.3.3
  plugins:
  - operators (refocal 0.1.0)
  - psf (refocal 0.1.0)
  - recipes (refocal 0.1.0)
  - solvers (refocal 0.1.0)
  input_hashes:
    /data/cell.dv: sha256:f6614a4f39807a7c59817a406e063893961b99bbf15fd8c6562156a39d8fdcbf
  fingerprint: 1a1ecee4828cbb49362dfbf0
