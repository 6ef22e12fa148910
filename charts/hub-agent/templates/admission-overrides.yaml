{{ include "hub-agent.policy" (dict "root" . "name" "overrides" "group" "placement"
  "resources" (list "clusterresourceoverrides" "resourceoverrides")
  "checks" (list "selectors" "rules" "terms" "labelSelectors" "patches" "nesting")) }}
    - name: selected
      expression: dyn(object.spec).?clusterResourceSelectors.or(dyn(object.spec).?resourceSelectors).value()
    - name: selectors
      expression: |-
        variables.selected.transformList(i, s,
          s.?name.orValue('') == '' || has(s.labelSelector)
            ? 'an override selects each object by name; give the selector of kind %s a name, and no labelSelector'.format([s.kind])
          : variables.selected.exists(j, other, j < i && other == s)
            ? '%s "%s" is selected twice; remove one selector'.format([s.kind, s.name])
          : '')

    - name: rules
      expression: |-
        object.spec.policy.overrideRules.transformList(i, r,
          r.overrideType == 'JSONPatch' && !has(r.jsonPatchOverrides)
            ? 'spec.policy.overrideRules[%d]: a JSONPatch rule needs jsonPatchOverrides; add them, or use overrideType Delete'.format([i])
          : r.overrideType == 'Delete' && has(r.jsonPatchOverrides)
            ? 'spec.policy.overrideRules[%d]: a Delete rule takes no jsonPatchOverrides; remove them, or use overrideType JSONPatch'.format([i])
          : '')

    - name: termsByRule
      expression: object.spec.policy.overrideRules.map(r, r.?clusterSelector.?clusterSelectorTerms.orValue([]))
    - name: terms
      expression: |-
        variables.termsByRule.transformList(i, terms,
          terms.exists(t, has(t.propertySelector) || has(t.propertySorter) || t.?celSelector.orValue('') != '')
            ? 'spec.policy.overrideRules[%d]: overrides match clusters by label only; remove propertySelector, propertySorter and celSelector'.format([i])
          : terms.exists(t, !has(t.labelSelector))
            ? 'spec.policy.overrideRules[%d]: each term needs a labelSelector; use {} to match every cluster'.format([i])
          : '')
    - name: labelSelectors
      expression: |-
        variables.termsByRule.map(terms, terms.map(t, has(t.labelSelector), t.labelSelector)
          .map(s, {{- include "hub-agent.labelSelectorFault" . | nindent 12 }})
          .filter(m, m != '')[?0].orValue(''))

    # Values may be secret, so no message shows one.
    - name: patches
      expression: |-
        object.spec.policy.overrideRules.transformList(i, r, r.?jsonPatchOverrides.orValue([]).map(p,
          !p.path.matches(r'^(/\s*[^/\s][^/]*)+$')
            ? 'spec.policy.overrideRules[%d]: path "%s" must start with "/" and have no blank segment; write it like /spec/replicas'.format([i, p.path])
          : p.path.matches('^/(kind|apiVersion|status|metadata)(/|$)') && !p.path.matches('^/metadata/(labels|annotations)(/|$)')
            ? 'spec.policy.overrideRules[%d]: path "%s" cannot be overridden; leave kind, apiVersion, status and all metadata but labels and annotations alone'.format([i, p.path])
          : p.op == 'remove' && has(p.value) && p.value != null
            ? 'spec.policy.overrideRules[%d]: op remove on "%s" takes no value; drop the value, or use replace'.format([i, p.path])
          : ''
        ).filter(m, m != '')[?0].orValue(''))

    # A value some 10,000 levels deep can be stored but not listed, which would stop the hub
    # agent for everybody. CEL cannot recurse, so this counts brackets, which bound the depth.
    - name: nesting
      expression: |-
        object.spec.policy.overrideRules.transformList(i, r, r.?jsonPatchOverrides.orValue([]).exists(p,
          has(p.value) && type(p.value) != string && size('%s'.format([p.value]).replace('{', '[').split('[', 9001)) > 9000),
          'spec.policy.overrideRules[%d]: a value has 9000 lists and maps, or more; split it among several operations'.format([i]))
