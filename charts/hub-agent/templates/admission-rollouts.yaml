{{ include "hub-agent.policy" (dict "root" . "name" "update-runs" "group" "placement"
  "resources" (list "clusterstagedupdateruns" "stagedupdateruns")
  "checks" (list "name")) }}
    {{- include "hub-agent.nameFitsLabel" . | nindent 4 }}
---
{{ include "hub-agent.policy" (dict "root" . "name" "update-strategies" "group" "placement"
  "resources" (list "clusterstagedupdatestrategies" "stagedupdatestrategies")
  "checks" (list "beforeStageTasks" "waitTimes")) }}
    - name: beforeStageTasks
      expression: |-
        object.spec.stages.map(s, s.?beforeStageTasks.orValue([]).exists(t, t.type != 'Approval'),
          'stage "%s": only an Approval can come before a stage; move the TimedWait to afterStageTasks of the stage before'.format([s.name]))
    - name: waitTimes
      expression: |-
        object.spec.stages.map(s, (s.?beforeStageTasks.orValue([]) + s.?afterStageTasks.orValue([])).map(t,
          t.type == 'Approval'
            ? (has(t.waitTime) ? 'stage "%s": an Approval takes no waitTime; remove it, or add a TimedWait after the stage'.format([s.name]) : '')
          : !has(t.waitTime)
            ? 'stage "%s": a TimedWait needs a waitTime; add one, such as 1h30m'.format([s.name])
          : t.waitTime.matches('[nµm]s')
            ? 'stage "%s": waitTime "%s" has a unit that is too small; use h, m and s'.format([s.name, t.waitTime])
          : ''
        ).filter(m, m != '')[?0].orValue(''))
