# Workers for a Postgres server that you already run. See docs/containers.md for the secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tuner-worker
spec:
  replicas: 4
  selector:
    matchLabels:
      app: tuner-worker
  template:
    metadata:
      labels:
        app: tuner-worker
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: tuner:0.1.0 # Push the image to a registry that the cluster reads, and name it here.
          args: [worker]
          envFrom:
            - secretRef:
                name: tuner-database
          resources:
            requests:
              cpu: "1"
              memory: 1Gi
            limits:
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: scratch
          emptyDir: {}
