# A Sandbox of template.yaml. It takes a spare of pool.yaml if there is one, and then runs only its own step.
# Afterwards: kubectl sandbox exec job -- cat /srv/work/job.json
apiVersion: sandbar.dev/v1alpha1
kind: Sandbox
metadata:
  name: job
spec:
  templateRef:
    name: base
  recipe:
    steps:
      - name: describe
        run: jq -cn --arg host "$(hostname)" '{$host}' >"$WORKSPACE/job.json"
  network:
    egress: None
