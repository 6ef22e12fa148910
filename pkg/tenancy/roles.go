package tenancy

import (
	"context"
	"fmt"
	"iter"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/pkg/manifest"
)

// maxRights bounds the questions that one role can cause. Rules multiply out, and
// the built-in role admin comes to about a thousand.
const maxRights = 5000

// grants are the Roles of a set, which have passed, and its RoleBindings.
type grants struct {
	roles    sets.Set[string]
	bindings []roleBinding
}

type roleBinding struct {
	manifest.ID
	ref rbacv1.RoleRef
}

// checkRoles holds Roles to the API server's rule: their author holds all that they grant, or may escalate.
func (v *Review) checkRoles(ctx context.Context, objects []manifest.Manifest) (*grants, error) {
	found := &grants{roles: sets.New[string]()}
	for _, m := range objects {
		var object struct {
			Rules   []rbacv1.PolicyRule `json:"rules"`
			RoleRef rbacv1.RoleRef      `json:"roleRef"`
		}
		// Unlike encoding/json, and like the member, this tells "rules" from "Rules".
		err := json.Unmarshal(m.JSON, &object)
		switch {
		case err == nil && m.Kind == "Role":
			found.roles.Insert(m.Name)
			if err := v.mayGrant(ctx, m.ID, right{"escalate", rbacv1.GroupName, "roles", m.Name}, hubRole{true, object.Rules}); err != nil {
				return nil, err
			}
		case err == nil && m.Kind == "RoleBinding" && wellFormed(object.RoleRef):
			found.bindings = append(found.bindings, roleBinding{m.ID, object.RoleRef})
		default:
			return nil, DeniedError(fmt.Sprintf("%.400s is not a valid Role or RoleBinding, so what it grants is not known. Correct it.", m.ID))
		}
	}
	return found, nil
}

func wellFormed(ref rbacv1.RoleRef) bool {
	return (ref.Kind == "Role" || ref.Kind == "ClusterRole") && ref.Name != "" && len(content.IsPathSegmentName(ref.Name)) == 0
}

// checkBindings judges a RoleBinding by the Role that travels with it, and else by the hub's role of that name.
func (v *Review) checkBindings(ctx context.Context, all []*grants) error {
	for _, set := range all {
		for _, b := range set.bindings {
			key, bind := client.ObjectKey{Name: b.ref.Name}, right{"bind", rbacv1.GroupName, "clusterroles", b.ref.Name}
			if b.ref.Kind == "Role" {
				if slices.ContainsFunc(all, func(g *grants) bool { return g.roles.Has(b.ref.Name) }) {
					continue
				}
				key.Namespace, bind.resource = v.namespace, "roles"
			}
			role, err := v.role(ctx, key)
			if err != nil {
				return err
			}
			if err := v.mayGrant(ctx, b.ID, bind, role); err != nil {
				return err
			}
		}
	}
	return nil
}

// mayGrant returns a DeniedError unless the account holds the waiver, or all of the role.
func (v *Review) mayGrant(ctx context.Context, object manifest.ID, waiver right, role hubRole) error {
	if waived, err := v.holds(ctx, v.account, waiver); err != nil || waived {
		return err
	}
	deny := func(finding, cure string) error {
		return DeniedError(fmt.Sprintf("%.400s %s. %s, or let the account %.300s.", object, finding, cure, waiver))
	}
	if !role.exists {
		return deny("refers to a role that the hub does not have, so "+v.subject()+" cannot be shown to hold it", "Create that role on the hub")
	}
	asked := 0
	for r := range rightsOf(role.rules) {
		if asked++; asked > maxRights {
			return deny(fmt.Sprintf("grants more than %d rights, too many to check against %s", maxRights, v.subject()), "Split the role")
		}
		// A right on every object answers for all names.
		held, err := v.holds(ctx, v.account, right{r.verb, r.group, r.resource, ""})
		if err == nil && !held && r.name != "" {
			held, err = v.holds(ctx, v.account, r)
		}
		if err != nil {
			return err
		}
		if !held {
			return deny(fmt.Sprintf("would grant %.200q, which %s does not hold", r, v.subject()), "Grant less")
		}
	}
	return nil
}

// rightsOf multiplies rules out. It passes over non-resource URLs, which a RoleBinding cannot grant.
func rightsOf(rules []rbacv1.PolicyRule) iter.Seq[right] {
	return func(yield func(right) bool) {
		for _, rule := range rules {
			names := rule.ResourceNames
			if len(names) == 0 {
				names = []string{""}
			}
			if len(rule.Verbs) == 0 || len(rule.Resources) == 0 {
				continue
			}
			for _, group := range rule.APIGroups {
				for _, resource := range rule.Resources {
					for _, verb := range rule.Verbs {
						for _, name := range names {
							if !yield(right{verb, group, resource, name}) {
								return
							}
						}
					}
				}
			}
		}
	}
}
