name: Harness skill evals
description: Measures the skills that a pull request changes, and posts the verdict as a commit status and a comment.

inputs:
  api-key:
    description: The model provider's API key, from a secret. Do not use a subscription's login in CI.
    required: true
  api-key-name:
    description: The variable from which the agent reads that key.
    default: ANTHROPIC_API_KEY
  agent-package:
    description: The agent's npm package. Pin its version, since stored trials are reused only for the same one.
    default: "@anthropic-ai/claude-code@2.1.358"
  args:
    description: Arguments for `harness eval run`, separated by spaces.
    default: --agent claude-code --judge claude-code:haiku
  max-cost-usd:
    description: The most that one job may spend. If it is empty, the config's cap or $20 holds.
    default: ""
  comment:
    description: Whether to keep a comment on the pull request up to date.
    default: "true"
  token:
    description: The token that posts the status and the comment.
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    # Ubuntu 24.04's AppArmor denies bubblewrap the user namespace that it needs.
    - name: Set up the sandbox
      shell: bash
      run: |
        sudo apt-get update -qq
        sudo apt-get install -qq bubblewrap
        if [ -e /proc/sys/kernel/apparmor_restrict_unprivileged_userns ]; then
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
        fi
        bwrap --unshare-user --unshare-pid --ro-bind / / --proc /proc true

    - name: Install Harness and the agent
      shell: bash
      env:
        AGENT_PACKAGE: ${{ inputs.agent-package }}
      run: |
        pipx install "$GITHUB_ACTION_PATH"
        npm install --global "$AGENT_PACKAGE"

    - name: Restore earlier trials
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/harness-state
        key: harness-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: harness-

    # With exec, a cancelled job's Ctrl-C reaches Harness itself.
    - name: Measure the changed skills
      shell: bash
      env:
        # Not the pull request's own base: a status stays with its commit when that base is changed.
        BASE: origin/${{ github.event.repository.default_branch }}
        GITHUB_TOKEN: ${{ inputs.token }}
        API_KEY: ${{ inputs.api-key }}
        API_KEY_NAME: ${{ inputs.api-key-name }}
        ARGS: ${{ inputs.args }}
        MAX_COST_USD: ${{ inputs.max-cost-usd }}
        COMMENT: ${{ inputs.comment }}
      run: |
        export "$API_KEY_NAME=$API_KEY"
        read -r -a args <<< "${ARGS//$'\n'/ }"
        if [ -n "$MAX_COST_USD" ]; then args+=(--max-cost-usd "$MAX_COST_USD"); fi
        if [ "$COMMENT" = true ]; then args+=(--comment); fi
        exec harness eval run --changed-since "$BASE" "${args[@]}" \
          --private --state "$RUNNER_TEMP/harness-state" --markdown "$GITHUB_STEP_SUMMARY"

    # Also after a fail, or running the job again would be a new draw.
    - name: Save the trials
      if: always()
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/harness-state
        key: harness-${{ github.run_id }}-${{ github.run_attempt }}
