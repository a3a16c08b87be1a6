package broker

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"quoll/credd/internal/rules"
	"quoll/credd/internal/sigv4"
	"quoll/schemas/settings"
)

// isHost reports whether a request's Host names the connection's origin. A server that hosts other sites too would
// hand one of them the key.
func (c *connection) isHost(host string) bool {
	u := url.URL{Host: host}
	named := net.JoinHostPort(strings.TrimSuffix(u.Hostname(), "."), cmp.Or(u.Port(), "443"))
	return strings.EqualFold(named, c.address)
}

// admit returns nil if the request may be sent. It changes the request into exactly the one that it has checked: its
// path, headers, body and context.
func (e *exchange) admit(r *http.Request) *rules.Refusal {
	k := e.keys
	method := strings.ToUpper(r.Method)
	switch {
	case k.origins[e.address] == nil:
		return &rules.Refusal{Reason: "it no longer has a key or a rule; connect again"}
	//guard:key-host
	case !e.isHost(r.Host):
		return &rules.Refusal{Reason: fmt.Sprintf("its Host is %.100q", r.Host)}
	case r.URL.Opaque != "":
		return &rules.Refusal{Reason: "its target is not a path"}
	// A TRACE is answered with its own headers, and a CONNECT would be a tunnel that we cannot see into.
	case method == http.MethodTrace || method == "TRACK" || method == http.MethodConnect:
		return &rules.Refusal{Reason: "that method is never sent to an intercepted host"}
	}
	if api := k.apis[e.address]; api != nil {
		if refusal := api.Admit(r, e.secrets); refusal != nil {
			return refusal
		}
		k.leases.cancelOnEnd(r, leaseKey{origin: e.address})
	}
	for _, secret := range e.secrets {
		if !hasPlaceholder(r, secret) {
			continue
		}
		if refusal := e.admitUse(r, secret); refusal != nil {
			return refusal
		}
		k.leases.cancelOnEnd(r, leaseKey{origin: e.address, secret: secret.Name})
	}
	return k.origins[e.address].Admit(r)
}

// admitUse checks a request that has a secret's placeholder.
func (e *exchange) admitUse(r *http.Request, secret settings.Secret) *rules.Refusal {
	if secret.Value == "" {
		const reason = "the key %s has been removed; to give it another, run `quoll secret set %[1]s` on the host"
		if advice := e.renewals.adviceFor(secret.Name); advice != "" {
			return rules.RefuseModelRequest(advice)
		}
		return &rules.Refusal{Reason: fmt.Sprintf(reason, secret.Name)}
	}
	if secret.Signs {
		var refusal *rules.Refusal
		e.signature, refusal = sigv4.Parse(r)
		return refusal
	}
	//guard:mirror-token
	if secret.ReadOnly {
		onlyReads := r.Method == http.MethodGet || r.Method == http.MethodHead
		if !onlyReads || r.ContentLength != 0 {
			return &rules.Refusal{Reason: "a mirror's token is sent only with GET and HEAD"}
		}
		rules.DropOverrides(r.Header)
	}
	return nil
}
