# Three replicas of ringway in front of the pods of the Service "web", in the namespace that this is applied to.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ringway
data:
  ringway.toml: |
    listen = ":8080"
    access_log = "stdout"
    # With no CPU limit, the default would be one for each of the node's CPUs.
    workers = 2

    [admin]
    # For the kubelet's probes and Prometheus. The Service leaves it out.
    listen = ":7464"

    [pools.web]
    key = "header:X-User-Id"
    discovery = { type = "kubernetes", service = "web", port = "http" }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ringway
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ringway
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ringway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ringway
subjects:
  - kind: ServiceAccount
    name: ringway
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ringway
spec:
  replicas: 3
  selector:
    matchLabels: {app: ringway}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: ringway}
    spec:
      serviceAccountName: ringway
      # Longer than the preStop pause and timeouts.shutdown together.
      terminationGracePeriodSeconds: 35
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: ringway}
      containers:
        - name: ringway
          # Build docker/Dockerfile, push it to your registry, and name it here.
          image: ringway:0.3.0
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 7464}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          lifecycle:
            # Nodes send connections for a moment after a pod is deleted, and ringway refuses them after TERM.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 250m, memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/ringway, readOnly: true}
      volumes:
        - name: config
          configMap: {name: ringway}
---
apiVersion: v1
kind: Service
metadata:
  name: ringway
spec:
  selector: {app: ringway}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ringway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: ringway}
