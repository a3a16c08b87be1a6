package broker

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"quoll/credd/internal/rules"
)

// is reports whether a request's Host names this origin. A server that hosts other sites too would
// hand one of them the key.
func (o *origin) is(host string) bool {
	u := url.URL{Host: host}
	return strings.EqualFold(net.JoinHostPort(strings.TrimSuffix(u.Hostname(), "."), cmp.Or(u.Port(), "443")), o.address)
}

// admit changes the request into the one that it has judged: its path, headers, body and context.
func (o *origin) admit(r *http.Request, k *keys) *rules.Refusal {
	switch method := strings.ToUpper(r.Method); {
	case k.origins[o.address] == nil:
		return &rules.Refusal{Reason: "it no longer has a key or a rule; connect again"}
	case !o.is(r.Host):
		return &rules.Refusal{Reason: fmt.Sprintf("its Host is %.100q", r.Host)}
	case r.URL.Opaque != "":
		return &rules.Refusal{Reason: "its target is not a path"}
	// A TRACE is answered with its own headers, and a CONNECT would be a tunnel that we cannot see into.
	case method == http.MethodTrace || method == "TRACK" || method == http.MethodConnect:
		return &rules.Refusal{Reason: "that method is never sent to an intercepted host"}
	}
	secrets := k.boundTo(o.address)
	if api := k.apis[o.address]; api != nil {
		if refusal := api.Admit(r, secrets); refusal != nil {
			return refusal
		}
		k.leases.tie(r, leaseName{origin: o.address})
	}
	for _, secret := range secrets {
		if !carries(r.Header, secret) {
			continue
		}
		if secret.Value == "" {
			return &rules.Refusal{Reason: fmt.Sprintf("the key %s has been removed; to give it another, run `quoll secret set %[1]s` on the host", secret.Name)}
		}
		if secret.ReadOnly {
			if r.Method != http.MethodGet && r.Method != http.MethodHead || r.ContentLength != 0 {
				return &rules.Refusal{Reason: "a mirror's token is sent only with GET and HEAD"}
			}
			rules.DropOverrides(r.Header)
		}
		k.leases.tie(r, leaseName{origin: o.address, secret: secret.Name})
	}
	return k.origins[o.address].Admit(r)
}
