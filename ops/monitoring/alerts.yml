groups:
  - name: harness
    rules:
      - alert: HarnessSkillGotWorse
        expr: harness_skill_eval_regressed == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.repo }}/{{ $labels.skill }} has got worse on {{ $labels.target }}; `harness doctor` says by how much"

      - alert: HarnessScheduledEvalFailed
        expr: harness_eval_schedule_ok == 0
        labels: {severity: warning}
        annotations:
          summary: The last scheduled eval was missed or gave no verdict; `harness doctor` says why

      - alert: HarnessTrialsInError
        expr: |
          sum by (instance, adapter, model) (increase(harness_skill_eval_trials_total{outcome="error"}[6h])) >= 3
          and
          sum by (instance, adapter, model) (increase(harness_skill_eval_trials_total{outcome="error"}[6h]))
            > 0.2 * sum by (instance, adapter, model) (increase(harness_skill_eval_trials_total[6h]))
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of the trials on {{ $labels.adapter }} ended without a score"

      - alert: HarnessDown
        expr: up{job="harness"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: harnessd cannot be scraped

      - alert: HarnessActorRestarting
        # These two restart whenever the model API fails, which has its own alert.
        expr: increase(harness_actor_restarts_total{actor!~"embeddings|describer"}[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.actor }} actor keeps restarting; `harness status` shows its last error"

      - alert: HarnessModelApiDown
        expr: harness_model_api_down == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The model API fails the {{ $labels.actor }} actor, which serves fallbacks"

      - alert: HarnessSearchDegraded
        expr: increase(harness_skill_search_degraded_total[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Skill search is going without embeddings

      - alert: HarnessUtilityCeilingReached
        expr: harness_utility_held_back == 1
        labels: {severity: info}
        annotations:
          summary: The daily ceiling is holding utility calls back

      - alert: HarnessConfigNotLoaded
        expr: harness_config_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The config file does not load, so harnessd runs on an older one and would not start again
