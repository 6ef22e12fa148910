package localfleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// boot starts a cluster for the first time.
func (p *plan) boot(ctx context.Context) error {
	if err := p.startAPI(ctx); err != nil {
		return err
	}
	admin, err := p.NewClient()
	if err != nil {
		return err
	}
	// The controllers come after the chart, as the garbage collector looks for
	// new kinds only twice a minute.
	if err := p.installChart(ctx, admin); err != nil {
		return err
	}
	if err := p.writeTokenKubeconfig(ctx, admin, p.agentPod.ServiceAccountName, p.AgentKubeconfig()); err != nil {
		return err
	}
	servers := slices.Clone(p.Controllers)
	if p.Name == HubName && p.Agent != nil {
		servers = append(servers, *p.Agent)
	}
	if err := p.start(ctx, servers...); err != nil {
		return err
	}
	return p.addNodes(ctx, admin)
}

func (p *plan) installChart(ctx context.Context, admin client.Client) error {
	namespaces := map[string]bool{"": true}
	var crds []*unstructured.Unstructured
	hasPolicies := false
	for _, object := range p.objects {
		if name := object.GetNamespace(); !namespaces[name] {
			namespaces[name] = true
			if err := admin.Create(ctx, &corev1.Namespace{Name: name}); client.IgnoreAlreadyExists(err) != nil {
				return fmt.Errorf("creating namespace %s: %w", name, err)
			}
		}
		options := []client.ApplyOption{client.FieldOwner("localfleet")}
		switch object.GetKind() {
		case "Deployment":
			options = append(options, client.DryRunAll) // The agent's process stands in for it.
		case "CustomResourceDefinition":
			crds = append(crds, object)
		case "ValidatingAdmissionPolicy":
			hasPolicies = true
		}
		if err := admin.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), options...); err != nil {
			return fmt.Errorf("installing %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	for _, crd := range crds {
		if err := p.awaitServed(ctx, admin, crd); err != nil {
			return err
		}
	}
	if hasPolicies {
		return p.awaitPolicies(ctx, admin)
	}
	return nil
}

func (p *plan) awaitServed(ctx context.Context, admin client.Client, object *unstructured.Unstructured) error {
	var crd apiextensionsv1.CustomResourceDefinition
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &crd); err != nil {
		return err
	}
	kind := schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind}
	return await(ctx, crd.Name+" to be served", []Server{p.APIServer}, func(context.Context) error {
		for _, version := range crd.Spec.Versions {
			if _, err := admin.RESTMapper().RESTMapping(kind, version.Name); version.Served && err != nil {
				return err
			}
		}
		return nil
	})
}

// awaitPolicies waits until the chart's admission policies are enforced. They
// have no status that says so, but the API server learns of them in order: once
// a policy created after them refuses a request, they are in force too.
func (p *plan) awaitPolicies(ctx context.Context, admin client.Client) error {
	const name = "localfleet-canary"
	policy := &admissionv1.ValidatingAdmissionPolicy{
		Name: name,
		Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{
				ResourceNames: []string{name},
				Operations:    []admissionv1.OperationType{admissionv1.Create},
				APIGroups:     []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"},
			}}},
			Validations: []admissionv1.Validation{{Expression: "false"}},
		},
	}
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{
		Name: name,
		Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
			PolicyName: name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
		},
	}
	if err := errors.Join(admin.Create(ctx, policy), admin.Create(ctx, binding)); err != nil {
		return err
	}
	err := await(ctx, "admission policies to be enforced", []Server{p.APIServer}, func(ctx context.Context) error {
		err := admin.Create(ctx, &corev1.ConfigMap{Namespace: Namespace, Name: name}, client.DryRunAll)
		if err != nil && strings.Contains(err.Error(), "ValidatingAdmissionPolicy '"+name) {
			return nil
		}
		return errors.Join(errors.New("not enforced"), err)
	})
	if err != nil {
		return err
	}
	return errors.Join(admin.Delete(ctx, binding), admin.Delete(ctx, policy))
}

func (p *plan) writeTokenKubeconfig(ctx context.Context, admin client.Client, serviceAccount, path string) error {
	account := &corev1.ServiceAccount{Namespace: Namespace, Name: serviceAccount}
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(credentialLifetime.Seconds()))},
	}
	if err := admin.SubResource("token").Create(ctx, account, request); err != nil {
		return fmt.Errorf("getting a token for %s: %w", serviceAccount, err)
	}
	return writeKubeconfig(path, p.Name, p.server, &clientcmdapi.AuthInfo{Token: request.Status.Token})
}

func (p *plan) addNodes(ctx context.Context, admin client.Client) error {
	size := corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse("32"),
		corev1.ResourceMemory: resource.MustParse("128Gi"),
		corev1.ResourcePods:   resource.MustParse("1000"),
	}
	var nodes []*corev1.Node
	for i := range p.nodes {
		name := fmt.Sprintf("node-%d", i+1)
		node := &corev1.Node{
			Name: name, Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux"},
			Status: corev1.NodeStatus{Capacity: size, Allocatable: size},
		}
		if err := admin.Create(ctx, node); err != nil {
			return fmt.Errorf("creating %s: %w", name, err)
		}
		nodes = append(nodes, node)
	}
	for _, node := range nodes {
		err := await(ctx, node.Name+" to be ready", p.controlPlane(), func(ctx context.Context) error {
			if err := admin.Get(ctx, client.ObjectKeyFromObject(node), node); err != nil || len(node.Status.Conditions) > 0 {
				return err
			}
			return errors.New("kwok has not reported on it")
		})
		if err != nil {
			return err
		}
	}
	return nil
}
