package plan

import (
	"cmp"
	"context"
	"path"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/component-helpers/auth/rbac/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/pkg/manifest"
)

// rights answers a tenancy.Authority about one namespace: with the Roles and RoleBindings
// in the files, and as far as the user may ask. Its access reviews are not stored.
type rights struct {
	client.Client
	namespace, defaultRole string
	// unsaved has the RBAC objects that the files change.
	unsaved map[manifest.ID]edit
	// borrowed is true once the user's own rights have stood in for the default role.
	borrowed bool
}

// Get reads a Role or a ClusterRole.
func (r *rights) Get(ctx context.Context, key client.ObjectKey, role client.Object, _ ...client.GetOption) error {
	if e, found := r.unsaved[manifest.ID{Group: rbacv1.GroupName, Kind: "Role", Namespace: key.Namespace, Name: key.Name}]; found {
		return runtime.DefaultUnstructuredConverter.FromUnstructured(e.Unstructured.Object, role)
	}
	err := r.Client.Get(ctx, key, role)
	clusterRole, _ := role.(*rbacv1.ClusterRole)
	if !apierrors.IsForbidden(err) || clusterRole == nil || key.Name != r.defaultRole {
		return err
	}
	// Admission lets only those who hold the default role use the default account.
	own := &authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: r.namespace}}
	if r.Client.Create(ctx, own) != nil || own.Status.Incomplete {
		return err
	}
	for _, rule := range own.Status.ResourceRules {
		clusterRole.Rules = append(clusterRole.Rules, rbacv1.PolicyRule{Verbs: rule.Verbs, APIGroups: rule.APIGroups, Resources: rule.Resources, ResourceNames: rule.ResourceNames})
	}
	r.borrowed = true
	return nil
}

// Create answers a SubjectAccessReview. The admin of a namespace may make only its local twin.
func (r *rights) Create(ctx context.Context, obj client.Object, _ ...client.CreateOption) error {
	review := obj.(*authorizationv1.SubjectAccessReview)
	err := r.Client.Create(ctx, review)
	if apierrors.IsForbidden(err) {
		local := &authorizationv1.LocalSubjectAccessReview{Namespace: r.namespace, Spec: review.Spec}
		err = r.Client.Create(ctx, local)
		review.Status = local.Status
	}
	if err == nil && !review.Status.Allowed && len(r.unsaved) > 0 {
		review.Status.Allowed, err = r.granted(ctx, review.Spec)
	}
	return err
}

// granted reports whether a RoleBinding of the namespace would allow something once the files are applied.
func (r *rights) granted(ctx context.Context, asked authorizationv1.SubjectAccessReviewSpec) (bool, error) {
	bindings, err := r.bindings(ctx)
	if err != nil {
		return false, err
	}
	what := asked.ResourceAttributes
	wanted := rbacv1.PolicyRule{Verbs: []string{what.Verb}, APIGroups: []string{what.Group}, Resources: []string{path.Join(what.Resource, what.Subresource)}}
	if what.Name != "" {
		wanted.ResourceNames = []string{what.Name}
	}
	for _, b := range bindings {
		if !slices.ContainsFunc(b.Subjects, func(s rbacv1.Subject) bool {
			return s.Kind == rbacv1.ServiceAccountKind && serviceaccount.MakeUsername(cmp.Or(s.Namespace, r.namespace), s.Name) == asked.User ||
				s.Kind == rbacv1.UserKind && s.Name == asked.User || s.Kind == rbacv1.GroupKind && slices.Contains(asked.Groups, s.Name)
		}) {
			continue
		}
		var role rbacv1.Role
		var clusterRole rbacv1.ClusterRole
		if b.RoleRef.Kind == "Role" {
			err = r.Get(ctx, client.ObjectKey{Namespace: r.namespace, Name: b.RoleRef.Name}, &role)
		} else {
			err = r.Get(ctx, client.ObjectKey{Name: b.RoleRef.Name}, &clusterRole)
		}
		if covered, _ := validation.Covers(append(role.Rules, clusterRole.Rules...), []rbacv1.PolicyRule{wanted}); covered || client.IgnoreNotFound(err) != nil {
			return covered, err
		}
	}
	return false, nil
}

// bindings returns those that the files change, or whose Role they change.
func (r *rights) bindings(ctx context.Context) ([]rbacv1.RoleBinding, error) {
	inFiles := func(kind, name string) bool {
		_, found := r.unsaved[manifest.ID{Group: rbacv1.GroupName, Kind: kind, Namespace: r.namespace, Name: name}]
		return found
	}
	var saved rbacv1.RoleBindingList
	err := r.List(ctx, &saved, client.InNamespace(r.namespace))
	bindings := slices.DeleteFunc(saved.Items, func(b rbacv1.RoleBinding) bool {
		return inFiles("RoleBinding", b.Name) || !inFiles(b.RoleRef.Kind, b.RoleRef.Name)
	})
	for id, e := range r.unsaved {
		if err == nil && id.Kind == "RoleBinding" && id.Namespace == r.namespace {
			bindings = append(bindings, rbacv1.RoleBinding{})
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(e.Unstructured.Object, &bindings[len(bindings)-1])
		}
	}
	return bindings, err
}

// doubts says what the answers may have missed, of a review that has denied or passed.
func (r *rights) doubts(denied bool) (doubts []string) {
	if r.borrowed {
		doubts = append(doubts, "You may not read the ClusterRole "+r.defaultRole+", so your own rights in the namespace stood in for it. The hub refuses anything that you may place and that role may not.")
	}
	for id, e := range r.unsaved {
		if denied && id.Namespace == "" {
			return append(doubts, "The files change ClusterRoles or their bindings, which a plan cannot try. They may lift the refusal.")
		}
		if !denied && e.before != nil && (id.Namespace == "" || id.Namespace == r.namespace) {
			return append(doubts, "The files edit roles or bindings. A right that they take from its account is not seen, and would have it refused.")
		}
	}
	return doubts
}

// Resource makes rights a tenancy.Kinds.
func (r *rights) Resource(kind schema.GroupKind) (plural string, namespaced, served bool, err error) {
	mapping, err := r.RESTMapper().RESTMapping(kind)
	if meta.IsNoMatchError(err) {
		return "", false, false, nil
	} else if err != nil {
		return "", false, false, err
	}
	return mapping.Resource.Resource, mapping.Scope == meta.RESTScopeNamespace, true, nil
}
