// Package credentials says who a member is, and keeps its access to the hub verified and fresh.
package credentials

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

// TokenKey is the entry of the member's Secret that holds its token for the hub.
// The kubeconfig beside it names it as its tokenFile, which client-go reads again as it changes.
const TokenKey = "token"

// RequireVerifiedTLS refuses a way to the hub on which someone else could pose as the hub.
func RequireVerifiedTLS(hub *rest.Config) error {
	if hub.Insecure || !rest.IsConfigTransportTLS(*hub) {
		return errors.New("the hub must be reached over verified TLS: use an https address, and give its certificate authority in place of insecure-skip-tls-verify")
	}
	return nil
}

// ClusterID is what tells one cluster from another: the UID of kube-system.
func ClusterID(ctx context.Context, config *rest.Config) (string, error) {
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return "", err
	}
	system, err := core.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	return string(system.GetUID()), err
}

// Issue asks the hub for a token of a ServiceAccount.
func Issue(ctx context.Context, accounts corev1client.ServiceAccountInterface, name string, lifetime time.Duration) ([]byte, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(lifetime.Seconds()))}}
	issued, err := accounts.CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("asking the hub for a token of %s: %w", name, err)
	}
	return []byte(issued.Status.Token), nil
}

// Renewer replaces the token in a Secret on the member with a new one of the same lifetime.
type Renewer struct {
	hub     corev1client.ServiceAccountsGetter
	secrets corev1client.SecretInterface
	secret  string
}

// NewRenewer makes no request.
func NewRenewer(hub, member *rest.Config, namespace, secret string) (*Renewer, error) {
	onHub, hubErr := corev1client.NewForConfig(hub)
	onMember, memberErr := corev1client.NewForConfig(member)
	if err := errors.Join(hubErr, memberErr); err != nil {
		return nil, err
	}
	return &Renewer{onHub, onMember.Secrets(namespace), secret}, nil
}

// Run renews the token whenever that is due, until ctx ends.
func (r *Renewer) Run(ctx context.Context) {
	for {
		wait, err := r.RenewIfDue(ctx, time.Now())
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot renew the token for the hub")
			wait = time.Minute
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

// RenewIfDue renews a token that has spent a third of its life, which leaves the rest
// for outages. It leaves any other credential alone, and returns when to look again.
func (r *Renewer) RenewIfDue(ctx context.Context, now time.Time) (wait time.Duration, err error) {
	const longestWait = time.Hour
	secret, err := r.secrets.Get(ctx, r.secret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return longestWait, nil
	} else if err != nil {
		return 0, err
	}
	c := claimsOf(secret.Data[TokenKey])
	if c.Expires == 0 || c.Kubernetes.Account.Name == "" {
		return longestWait, nil
	}
	issued, expires := time.Unix(c.Issued, 0), time.Unix(c.Expires, 0)
	lifetime := expires.Sub(issued)
	if due := issued.Add(lifetime / 3); now.Before(due) {
		return min(due.Sub(now), longestWait), nil
	}
	if secret.Data[TokenKey], err = Issue(ctx, r.hub.ServiceAccounts(c.Kubernetes.Namespace), c.Kubernetes.Account.Name, lifetime); err != nil {
		return 0, fmt.Errorf("%w; its last moment is %s, after which only running `kubectl fleet join` again brings the cluster back", err, expires.UTC().Format(time.RFC3339))
	}
	_, err = r.secrets.Update(ctx, secret, metav1.UpdateOptions{})
	return min(lifetime/3, longestWait), err
}

type claims struct {
	Issued     int64 `json:"iat"`
	Expires    int64 `json:"exp"`
	Kubernetes struct {
		Namespace string `json:"namespace"`
		Account   struct {
			Name string `json:"name"`
		} `json:"serviceaccount"`
	} `json:"kubernetes.io"`
}

// claimsOf reads our own token, so it verifies nothing. Any other text has no claims.
func claimsOf(token []byte) (c claims) {
	if parts := strings.Split(string(token), "."); len(parts) == 3 {
		decoded, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(decoded, &c)
	}
	return c
}
