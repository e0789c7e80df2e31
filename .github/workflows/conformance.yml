# Runs the suite on your own runners or on one of GitHub's, merges the reports and publishes the matrix. See docs/running.md.
name: conformance

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: conformance-${{ github.ref }}

jobs:
  run:
    name: ${{ matrix.target }} on ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        # A repository variable with one entry per column of the matrix. `runner` is a label of your runners:
        #   [{"runner": "kvm-amd", "target": "kvm"}, {"runner": "kvm-amd", "target": "qemu", "known_failing": "qemu.txt"}]
        # With "hosted": true, it is one of GitHub's. A pull request may be a stranger's, so it never gets your own.
        include: ${{ fromJSON(github.event_name != 'pull_request' && vars.CONFORMANCE_JOBS || '[{"runner":"ubuntu-latest","hosted":true,"target":"kvm"}]') }}
    runs-on: ${{ matrix.hosted && matrix.runner || fromJSON(format('["self-hosted","linux","x64","{0}"]', matrix.runner)) }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./
        with:
          target: ${{ matrix.target }}
          require: ${{ matrix.require || 'core' }}
          # A VMM that fails a requirement, or lacks a core feature, passes its job only with this list.
          known-failing: ${{ matrix.known_failing }}
          # A target such as exec:./adapter is no name for an artifact.
          artifact: report-${{ strategy.job-index }}

  merge:
    needs: run
    # A failed run belongs in the matrix too.
    if: ${{ !cancelled() && needs.run.result != 'skipped' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    outputs:
      # Pages refuses a name that an earlier attempt has used too.
      site: github-pages-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - uses: actions/download-artifact@v4
        with:
          pattern: report-*
          path: out/reports
      - name: Merge the reports
        run: |
          mapfile -t reports < <(find out/reports -maxdepth 3 -name report.json)
          go run ./harness/cmd/clonecheck matrix "${reports[@]}" --out out/site
          go run ./harness/cmd/clonecheck matrix reports/published/*/ --out out/site/published
      - uses: actions/upload-pages-artifact@v3
        with:
          name: github-pages-${{ github.run_attempt }}
          path: out/site

  publish:
    needs: merge
    if: ${{ !cancelled() && needs.merge.result == 'success' && vars.CONFORMANCE_JOBS != '' && github.ref == 'refs/heads/main' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
        with:
          artifact_name: ${{ needs.merge.outputs.site }}
