# A job that needs no network. Its VM stops ten minutes after the end, and the verdict stays.
# Afterwards: kubectl wait --for=condition=Settled sandbox/count --timeout=11m
#             kubectl get sandbox count -o jsonpath='{.status.job.exitCode} {.status.job.outputs}'
apiVersion: sandbar.dev/v1alpha1
kind: Sandbox
metadata:
  name: count
spec:
  machine:
    image: quay.io/containerdisks/debian:12
  recipe:
    steps:
      - name: input
        file:
          path: /srv/words
          content: one two three
  job:
    timeout: 5m
    steps:
      - name: count
        run: echo "words=$(wc -w </srv/words)" >>"$SANDBAR_OUTPUT"
    finally:
      - name: report
        run: echo "result=$SANDBAR_JOB_RESULT" >>"$SANDBAR_OUTPUT"
