apiVersion: apps/v1
kind: Deployment
metadata:
  name: sova
  labels: &labels {app.kubernetes.io/name: sova}
spec:
  replicas: 3
  minReadySeconds: 5
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      # `drain_notice`, then `drain` or, for an agent that can only block, `timeouts.answer`. Most stops take seconds.
      terminationGracePeriodSeconds: 660
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: sova
          image: sova
          env:
            - {name: SOVA_CONFIG, value: /etc/sova/sova.yaml}
            - {name: SOVA_STORE, valueFrom: {secretKeyRef: {name: sova, key: SOVA_STORE}}}
            - {name: SOVA_SECRET, valueFrom: {secretKeyRef: {name: sova, key: SOVA_SECRET}}}
            - {name: OPS_KEY, valueFrom: {secretKeyRef: {name: sova, key: OPS_KEY}}}
          ports:
            - {name: http, containerPort: 8700}
            - {name: grpc, containerPort: 8701}
          startupProbe:  # The first start of a new version migrates the store.
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:  # Not /readyz: a node holds results in memory while the database is away.
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/sova, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: files, mountPath: /data/files}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: sova}}
        - {name: data, emptyDir: {}}
        - {name: files, persistentVolumeClaim: {claimName: sova-files}}
        - {name: tmp, emptyDir: {}}
---
# The folder of files that the nodes share. With `files.s3` in the config, remove this and its volume.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sova-files
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: sova
spec:
  selector: {app.kubernetes.io/name: sova}
  ports:
    - {name: http, port: 8700, targetPort: http}
    - {name: grpc, port: 8701, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sova
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: sova}
