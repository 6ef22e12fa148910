// Package join brings clusters into the fleet, and takes them out.
package join

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/charts"
	"flotilla.dev/flotilla/pkg/cli/session"
	"flotilla.dev/flotilla/pkg/credentials"
)

// hubIDAnnotation, on the member's Secret, keeps a second hub from taking the first one's place.
const hubIDAnnotation = "flotilla.dev/hub-id"

// membership is what join and leave both know.
type membership struct {
	*session.Session
	member *session.Member
	name   string
	// hubNamespace holds the members' identities.
	hubNamespace string
}

func (m *membership) account() rbacv1.Subject {
	return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: m.hubNamespace, Name: cluster.AccessAccount(m.name)}
}

// identity is a ServiceAccount on the hub that may renew its own token, and no other.
func (m *membership) identity() []client.Object {
	account := m.account()
	named := metav1.ObjectMeta{Namespace: account.Namespace, Name: account.Name}
	return []client.Object{
		&corev1.ServiceAccount{ObjectMeta: named},
		&rbacv1.Role{ObjectMeta: named, Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"serviceaccounts/token"}, ResourceNames: []string{account.Name}, Verbs: []string{"create"}},
		}},
		&rbacv1.RoleBinding{
			ObjectMeta: named, Subjects: []rbacv1.Subject{account},
			RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: account.Name},
		},
	}
}

// onMember gives each hub that a member serves its own names there.
func (m *membership) onMember(name string) string {
	if m.member.HubName == "hub" {
		return name
	}
	return name + "-" + m.member.HubName
}

func (m *membership) releaseName() string { return m.onMember(string(charts.Member)) }

func (m *membership) secret() *corev1.Secret {
	return &corev1.Secret{Namespace: m.member.Namespace, Name: m.onMember("hub-kubeconfig")}
}

// kubeconfig reaches the hub with the token that lies beside it.
func kubeconfig(hub *rest.Config) ([]byte, error) {
	if err := credentials.RequireVerifiedTLS(hub); err != nil {
		return nil, err
	}
	if err := rest.LoadTLSFiles(hub); err != nil {
		return nil, fmt.Errorf("reading the hub's certificate authority: %w", err)
	}
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"hub": {Server: hub.Host, CertificateAuthorityData: hub.CAData, TLSServerName: hub.ServerName}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"hub": {TokenFile: credentials.TokenKey}},
		Contexts:       map[string]*clientcmdapi.Context{"hub": {Cluster: "hub", AuthInfo: "hub"}},
		CurrentContext: "hub",
	})
}
