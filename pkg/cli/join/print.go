package join

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis"
	"flotilla.dev/flotilla/pkg/credentials"
)

// printManifests leaves out the token, which only the hub can issue, and says how to add it.
func (j *joining) printManifests(secret *corev1.Secret, agent []*unstructured.Unstructured) (err error) {
	if !slices.Contains([]string{"hub", "member", "both"}, j.print) {
		return fmt.Errorf("--print is %q: give hub, member or both", j.print)
	}
	printer := printers.NewTypeSetter(apis.NewScheme()).ToPrinter(&printers.YAMLPrinter{})
	write := func(objects ...client.Object) {
		for _, obj := range objects {
			err = cmp.Or(err, printer.PrintObj(obj, j.Streams.Out))
		}
	}
	if j.print != "member" {
		j.Out.Printf("# For the hub.\n")
		write(append(j.identity(), j.memberCluster())...)
	}
	if j.print != "hub" {
		j.Out.Printf("# For the member. Its agent starts once the Secret %s/%s has the entry %q, from this command on the hub:\n", secret.Namespace, secret.Name, credentials.TokenKey)
		j.Out.Printf("#   kubectl -n %s create token %s --duration=%s\n", j.hubNamespace, j.account().Name, j.lifetime)
		write(&corev1.Namespace{Name: secret.Namespace}, secret)
		for _, obj := range agent {
			write(obj)
		}
	}
	return err
}
