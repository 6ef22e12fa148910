apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "member-agent.labels" . | nindent 4 }}
spec:
  # The agent holds no lease, so two must never run at once.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "member-agent.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "member-agent.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: agent
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --namespace={{ .Release.Namespace }}
            - {{ print "--cluster-name=" (required "set clusterName to the name of the MemberCluster that stands for this cluster on the hub" .Values.clusterName) | quote }}
            - {{ print "--hub-name=" .Values.hub.name | quote }}
            - {{ print "--hub-kubeconfig=/etc/flotilla/hub/" .Values.hub.kubeconfigKey | quote }}
            - {{ print "--hub-token-secret=" .Values.hub.kubeconfigSecret | quote }}
            - --report-namespaces={{ .Values.reportNamespaces }}
            {{- with .Values.confineToNamespaces }}
            - {{ print "--confine-to-namespaces=" (join "," .) | quote }}
            {{- end }}
            {{- with .Values.takeOverFieldManagers }}
            - {{ print "--take-over-field-managers=" (join "," .) | quote }}
            {{- end }}
            - --health-probe-bind-address=:8081
            {{- with .Values.metricsPort }}
            - --metrics-bind-address=:{{ . }}
            {{- end }}
            {{- with .Values.pprofPort }}
            - --pprof-bind-address=127.0.0.1:{{ . }}
            {{- end }}
            - -v={{ .Values.logVerbosity }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: health
              containerPort: 8081
            {{- with .Values.metricsPort }}
            - name: metrics
              containerPort: {{ . }}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: hub
              mountPath: /etc/flotilla/hub
              readOnly: true
      volumes:
        - name: hub
          secret:
            secretName: {{ .Values.hub.kubeconfigSecret | quote }}
