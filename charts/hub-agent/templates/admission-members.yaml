{{ include "hub-agent.policy" (dict "root" . "name" "member-clusters" "group" "cluster"
  "resources" (list "memberclusters")
  "checks" (list "name" "identity" "taints")) }}
    - name: name
      expression: |-
        [oldObject != null || size(object.metadata.name) <= 50 && !format.dns1123Label().validate(object.metadata.name).hasValue() ? ''
          : 'fleet-member-%s cannot name the namespace of this member; give it a name of at most 50 characters, with no dot'.format([object.metadata.name])]

    # What a RoleBinding demands of a subject, and a ServiceAccount's namespace besides,
    # as the identity is bound in more than one.
    - name: identity
      expression: |-
        [object.spec.identity].map(id,
          !(id.kind in ['ServiceAccount', 'User', 'Group'])
            ? 'spec.identity.kind "%s" is unknown; use ServiceAccount, User or Group'.format([id.kind])
          : id.name == ''
            ? 'spec.identity.name is empty; name the %s as which the member calls the hub'.format([id.kind])
          : id.?apiGroup.orValue('') != '' && (id.kind == 'ServiceAccount' || id.apiGroup != 'rbac.authorization.k8s.io')
            ? 'spec.identity.apiGroup "%s" is not that of a %s; leave it out'.format([id.apiGroup, id.kind])
          : id.kind != 'ServiceAccount' ? ''
          : format.dns1123Subdomain().validate(id.name).hasValue()
            ? 'spec.identity.name "%s" cannot name a ServiceAccount; use its plain name, and put its namespace in spec.identity.namespace'.format([id.name])
          : format.dns1123Label().validate(id[?'namespace'].orValue('')).hasValue()
            ? 'spec.identity.namespace "%s" names no namespace; set it to that of the ServiceAccount'.format([id[?'namespace'].orValue('')])
          : '')

    - name: tainted
      expression: object.spec.?taints.orValue([]).map(t, [t.key, t.?value.orValue(''), t.effect])
    - name: taints
      expression: |-
        variables.tainted.transformList(i, t,
          format.qualifiedName().validate(t[0]).hasValue()
            ? 'spec.taints[%d]: key "%s" is not valid; {{ include "hub-agent.keyForm" . }}'.format([i, t[0]])
          : format.labelValue().validate(t[1]).hasValue()
            ? 'spec.taints[%d]: value "%s" is not valid; {{ include "hub-agent.valueForm" . }}'.format([i, t[1]])
          : variables.tainted.exists(j, other, j < i && other == t)
            ? 'spec.taints[%d]: "%s=%s" is listed twice; remove one'.format([i, t[0], t[1]])
          : '')
