name: clonecheck
description: Tests whether a VMM clones VMs correctly, and publishes the summary and JUnit

inputs:
  target:
    description: qemu, firecracker, cloud-hypervisor, openvmm, crosvm, exec:PATH for your adapter, or kvm for clonecheck's own VMM
    required: true
  vmm-path:
    description: The VMM's program, if it is not on PATH
  known-failing:
    description: A list that --write-known-failing wrote
  require:
    description: What must be shown to hold; core, all, or requirement IDs with commas
    default: core
  flags:
    description: More flags of clonecheck run, such as --quick
  lab:
    description: auto lets a runner without KVM use an emulated host
    default: never
  artifact:
    description: The name of the artifact with the reports, which each job of a run needs its own of
    default: clonecheck

outputs:
  reports:
    description: The folder with junit.xml, report.html, report.json and the logs
    value: ${{ steps.run.outputs.reports }}

runs:
  using: composite
  steps:
    - uses: actions/setup-go@v5
      with:
        go-version-file: ${{ github.action_path }}/go.mod
        cache: false
    - id: run
      shell: bash
      run: '"$GITHUB_ACTION_PATH/harness/scripts/action"'
      env:
        ACTION_REF: ${{ github.action_ref }}
        TARGET: ${{ inputs.target }}
        VMM_PATH: ${{ inputs.vmm-path }}
        KNOWN_FAILING: ${{ inputs.known-failing }}
        REQUIRE: ${{ inputs.require }}
        FLAGS: ${{ inputs.flags }}
        LAB: ${{ inputs.lab }}
    # Also after a timeout, since report.json has the cases that finished.
    - if: ${{ always() && steps.run.outputs.reports }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.run.outputs.reports }}
        overwrite: true
