{{ include "hub-agent.policy" (dict "root" . "name" "placements" "group" "placement"
  "resources" (list "clusterresourceplacements" "resourceplacements")
  "checks" (list "name" "statusNamespace" "labelSelectors" "clusterNames" "tolerations" "keptTolerations"
    "terms" "propertyNames" "comparisons" "contradictions" "strategy")) }}
    {{- include "hub-agent.nameFitsLabel" . | nindent 4 }}

    - name: statusNamespace
      expression: |-
        object.kind != 'ClusterResourcePlacement' || object.spec.statusReportingScope != 'NamespaceAccessible' ? [] :
        object.spec.resourceSelectors.filter(s, s.group == '' && s.kind == 'Namespace').map(s,
          s.?name.orValue('') == ''
            ? 'statusReportingScope NamespaceAccessible needs one namespace to report in; give the Namespace selector a name'
          : oldObject == null ? ''
          : oldObject.spec.resourceSelectors.map(old, old.group == '' && old.kind == 'Namespace' && old.?name.orValue('') != '' && old.name != s.name,
              'with statusReportingScope NamespaceAccessible, the namespace cannot change from "%s" to "%s"; create a new placement instead'.format([old.name, s.name])
            )[?0].orValue(''))

    - name: affinity
      expression: object.spec.?policy.?affinity.orValue({})
    - name: required
      expression: variables.affinity.?clusterAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?clusterSelectorTerms.orValue([])
    - name: preferred
      expression: variables.affinity.?clusterAffinity.?preferredDuringSchedulingIgnoredDuringExecution.orValue([]).map(p, p.preference)

    - name: labelSelectors
      expression: |-
        (object.spec.resourceSelectors + variables.required + variables.preferred
          + [?variables.affinity.?placementAffinity, ?variables.affinity.?placementAntiAffinity])
        .map(owner, has(owner.labelSelector), owner.labelSelector)
        .map(s, {{- include "hub-agent.labelSelectorFault" . | nindent 10 }})

    - name: names
      expression: object.spec.?policy.?clusterNames.orValue([])
    - name: clusterNames
      expression: |-
        variables.names.transformList(i, n,
          size(n) > 63 || format.dns1123Subdomain().validate(n).hasValue()
            ? 'spec.policy.clusterNames[%d]: "%s" cannot name a cluster; use at most 63 lower-case letters, digits, "-" and "."'.format([i, n])
          : variables.names.indexOf(n) < i
            ? 'spec.policy.clusterNames[%d]: "%s" is listed twice; remove one'.format([i, n])
          : '')

    # As lists of key, operator, value and effect, so that an empty field equals an absent one.
    - name: tolerated
      expression: |-
        object.spec.?policy.?tolerations.orValue([]).map(t, [t.?key.orValue(''), t.operator, t.?value.orValue(''), t.?effect.orValue('')])
    - name: tolerations
      expression: |-
        variables.tolerated.transformList(i, t,
          t[0] != '' && format.qualifiedName().validate(t[0]).hasValue()
            ? 'spec.policy.tolerations[%d]: key "%s" is not valid; {{ include "hub-agent.keyForm" . }}'.format([i, t[0]])
          : format.labelValue().validate(t[2]).hasValue()
            ? 'spec.policy.tolerations[%d]: value "%s" is not valid; {{ include "hub-agent.valueForm" . }}'.format([i, t[2]])
          : variables.tolerated.exists(j, other, j < i && other == t)
            ? 'spec.policy.tolerations[%d]: the toleration of "%s" is listed twice; remove one'.format([i, t[0]])
          : '')
    # An invalid toleration may go, or a placement stored with one could never be repaired.
    - name: keptTolerations
      expression: |-
        oldObject == null ? [] : oldObject.spec.?policy.?tolerations.orValue([])
        .map(t, [t.?key.orValue(''), t.operator, t.?value.orValue(''), t.?effect.orValue('')])
        .filter(t, (t[0] == '' || !format.qualifiedName().validate(t[0]).hasValue()) && !format.labelValue().validate(t[2]).hasValue())
        .map(t, !(t in variables.tolerated),
          'spec.policy.tolerations can only be added to; keep the toleration of "%s" as it was, or create a new placement'.format([t[0]]))

    - name: terms
      expression: |-
        [size(variables.preferred) == 0 || object.spec.policy.placementType != 'PickAll' ? ''
          : 'PickAll ranks no clusters; remove preferredDuringSchedulingIgnoredDuringExecution, or use PickN']
        + variables.required.map(t, has(t.propertySorter),
          'a required term cannot have the propertySorter on "%s"; move it to a preferred term'.format([t.propertySorter.name]))
        + variables.preferred.map(t, has(t.propertySelector),
          'a preferred term cannot have a propertySelector; move it to a required term, or use a propertySorter')

    # One list of requirements for each property selector.
    - name: requirements
      expression: variables.required.map(t, has(t.propertySelector), t.propertySelector.matchExpressions)
    - name: propertyNames
      expression: |-
        (variables.requirements + variables.preferred.map(t, has(t.propertySorter), [t.propertySorter])).map(group, group.map(p,
          p.name.startsWith('resources.kubernetes-fleet.io/')
            ? (p.name.matches('^[^/]+/(total|allocatable|available)-.') && !format.qualifiedName().validate(p.name).hasValue() ? ''
              : 'property "%s" names no resource amount; after the "/", put total-, allocatable- or available- and a resource, as in available-cpu'.format([p.name]))
          : p.name.split('/').all(i, part, !format.qualifiedName().validate(part).hasValue()
              || i == 0 && p.name.contains('/') && !format.dns1123Subdomain().validate(part).hasValue()) ? ''
          : 'property name "%s" is not valid; between slashes, {{ include "hub-agent.valueForm" . }}'.format([p.name])
        ).filter(m, m != '')[?0].orValue(''))

    # The exponent is bounded because parsing and comparing take time in proportion to its value.
    - name: comparisons
      expression: |-
        variables.requirements.map(group, group.map(p,
          !(p.operator in ['Gt', 'Ge', 'Lt', 'Le', 'Eq', 'Ne'])
            ? 'operator "%s" on property "%s" is unknown; use Gt, Ge, Lt, Le, Eq or Ne'.format([p.operator, p.name])
          : size(p.values) != 1
            ? 'property "%s" is compared with nothing; put one quantity in values'.format([p.name])
          : p.values[0].matches('[eE][-+]?[0-9]{3}') || !isQuantity(p.values[0])
            ? 'value "%s" for property "%s" is not a usable quantity; write it like 3, 0.5, 500m or 8Gi'.format([p.values[0], p.name])
          : ''
        ).filter(m, m != '')[?0].orValue(''))
    # Eq counts as a lower and as an upper bound, so every contradiction is a pair.
    - name: contradictions
      expression: |-
        variables.comparisons.exists(m, m != '') ? [] :
        variables.requirements.map(group, group.map(low, low.operator in ['Gt', 'Ge', 'Eq'],
          group.map(high, high.name == low.name && (
              high.operator in ['Lt', 'Le', 'Eq']
                ? quantity(low.values[0]).compareTo(quantity(high.values[0])) >= (low.operator == 'Gt' || high.operator == 'Lt' ? 0 : 1)
                : low.operator == 'Eq' && high.operator == 'Ne' && quantity(low.values[0]).compareTo(quantity(high.values[0])) == 0),
            'property "%s" cannot be both %s %s and %s %s; change one, or put alternatives in separate terms'
              .format([low.name, low.operator, low.values[0], high.operator, high.values[0]])
          )[?0].orValue('')
        ).filter(m, m != '')[?0].orValue(''))

    - name: strategy
      expression: |-
        [?object.spec.?strategy].map(s,
          s.type == 'External' && has(s.rollingUpdate)
            ? 'spec.strategy.rollingUpdate does not apply to type External; remove it, or set it to null in a patch'
          : s.?applyStrategy.?serverSideApplyConfig.hasValue() && s.applyStrategy.type != 'ServerSideApply'
            ? 'spec.strategy.applyStrategy.serverSideApplyConfig does not apply to type %s; remove it, or use ServerSideApply'.format([s.applyStrategy.type])
          : object.kind == 'ClusterResourcePlacement' && s.?applyStrategy.?serviceAccountName.orValue('') != ''
            ? 'spec.strategy.applyStrategy.serviceAccountName needs a namespace to look in; remove it, or use a ResourcePlacement'
          : '')
