# The merge gate for a skill repo. Copy this to .github/workflows/, and see docs/guides/ci.md for the three settings.
name: Skill evals

# Never pull_request_target: a case's setup and graders are code, and the agent's key is in the trial.
on: [pull_request, merge_group]

permissions:
  contents: read

# A newer push ends the older run, whose finished trials are cached all the same.
concurrency:
  group: skill-evals-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    # A fork gets no secret and so no status. Push its commits to a branch here once you have read them.
    if: github.event_name == 'merge_group' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      statuses: write
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false

      # Ubuntu 24.04's AppArmor denies bubblewrap the user namespace that it needs.
      - name: Set up the sandbox
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq bubblewrap
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          bwrap --unshare-user --unshare-pid --ro-bind / / --proc /proc true

      # Stored trials are reused only for the same version of the agent, so it is pinned.
      - name: Install Harness and the agent
        env:
          HARNESS_SOURCE: ${{ vars.HARNESS_SOURCE }}
        run: |
          pipx install "${HARNESS_SOURCE:?set this repository variable to git+URL@COMMIT of Harness}"
          npm install --global @anthropic-ai/claude-code@2.1.358

      - name: Restore earlier trials
        uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/harness-state
          key: harness-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: harness-

      # With exec, a cancelled job's Ctrl-C reaches Harness itself. The job's own limit leaves time to save the cache.
      - name: Measure the changed skills
        timeout-minutes: 330
        env:
          # Not the pull request's own base: a status stays with its commit when that base is changed.
          BASE: origin/${{ github.event.repository.default_branch }}
          GITHUB_TOKEN: ${{ github.token }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: >-
          exec harness eval run --changed-since "$BASE" --agent claude-code --judge claude-code:haiku
          --private --state "$RUNNER_TEMP/harness-state" --markdown "$GITHUB_STEP_SUMMARY"

      # Also after a fail, or running the job again would be a new draw.
      - name: Save the trials
        if: always()
        uses: actions/cache/save@v5
        with:
          path: ${{ runner.temp }}/harness-state
          key: harness-${{ github.run_id }}-${{ github.run_attempt }}
