# The merge gate for a skill repo. Copy this to .github/workflows/, and see docs/guides/ci.md for the settings.
name: Skill evals
on: [pull_request, merge_group] # Never pull_request_target: a case's setup and graders are code.
permissions: { contents: read, statuses: write, pull-requests: write }
concurrency: { group: "skill-evals-${{ github.ref }}", cancel-in-progress: true }
jobs:
  gate:
    # A fork gets no secret and so no status. Push its commits to a branch here once you have read them.
    if: github.event_name == 'merge_group' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with: { fetch-depth: 0, persist-credentials: false }
      - uses: OWNER/harness@COMMIT # Your copy of Harness's repository, at a commit that you have read.
        with:
          api-key: ${{ secrets.ANTHROPIC_API_KEY }}
