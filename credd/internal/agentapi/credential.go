package agentapi

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"quoll/credd/internal/rules"
	"quoll/schemas/settings"
)

// KeyHeaders are the only places where a key is set, with those that its secret names. Elsewhere an
// origin might store or echo it.
var KeyHeaders = []string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key"}

// plainHeaders say nothing of who asks, or of where a request is to go next.
var plainHeaders = regexp.MustCompile(`^(accept(-encoding|-language)?|content-(type|length|encoding)|` +
	`cache-control|pragma|if-none-match|user-agent|x-stainless-[a-z-]+|x-client-request-id)$`)

// These match the names, as fold spells them, under which a credential may be sent.
var (
	credentialHeader = regexp.MustCompile(`auth|cookie|token|secret|password|credential|signature|` +
		`apikey|accesskey|subscriptionkey|websocketprotocol`)
	credentialParameter = regexp.MustCompile(`^(key|token|sig|code)$|auth|secret|password|credential|signature|` +
		`apikey|accesskey|subscriptionkey|(access|bearer|id|api)token`)
)

// scheme is the word before a key, such as Bearer. It is too short to be a key itself.
var scheme = regexp.MustCompile(`^[A-Za-z-]{1,10} +`)

// admitCredential leaves in a request no credential but the VM's own.
func (a *API) admitCredential(r *http.Request, secrets []settings.Secret, need credentialNeed) *rules.Refusal {
	hasOurs := false
	for name, values := range r.Header {
		if !isKeyHeader(name, secrets) {
			//guard:agent-headers
			if !a.forwardsHeader(name) {
				delete(r.Header, name)
			}
			continue
		}
		for _, value := range values {
			isOurs := isPlaceholder(value, secrets)
			//guard:agent-credential
			if !isOurs && value != "" && !a.config.OwnLogin {
				return refuseCredential(name)
			}
			hasOurs = hasOurs || isOurs
		}
	}
	if a.config.OwnLogin {
		return nil
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return refuse("its query is malformed")
	}
	for name, values := range query {
		isOurs := isOurParameter(name, values, secrets)
		if !isOurs && credentialParameter.MatchString(fold(name)) {
			return refuseCredential(name)
		}
		hasOurs = hasOurs || isOurs
	}
	if !hasOurs && need == credentialRequired {
		return refuse("it does not carry this VM's key")
	}
	return nil
}

func refuseCredential(place string) *rules.Refusal {
	return refuse(quote(place) + " holds a credential that is not this VM's, which needs --token-in-guest")
}

func isKeyHeader(name string, secrets []settings.Secret) bool {
	return slices.Contains(KeyHeaders, name) ||
		slices.ContainsFunc(secrets, func(s settings.Secret) bool { return slices.Contains(s.Headers, name) })
}

// isOurParameter reports whether a parameter of the query is one that a secret names, and holds just its placeholder.
func isOurParameter(name string, values []string, secrets []settings.Secret) bool {
	return slices.ContainsFunc(secrets, func(s settings.Secret) bool {
		return slices.Contains(s.Parameters, name) && slices.Equal(values, []string{s.Placeholder})
	})
}

// isPlaceholder is false if anything but a scheme stands beside the placeholder, since a server may read a list and use
// its first.
func isPlaceholder(value string, secrets []settings.Secret) bool {
	key := scheme.ReplaceAllString(value, "")
	return slices.ContainsFunc(secrets, func(s settings.Secret) bool { return key == s.Placeholder })
}

// forwardsHeader reports whether a header that holds no key is sent on. A gateway may take another account, or
// the host to forward to, from a header of its own. So a known API gets only those that its agents send.
func (a *API) forwardsHeader(name string) bool {
	lower := strings.ToLower(name)
	switch {
	case slices.Contains(a.config.Headers, name):
		return true
	case credentialHeader.MatchString(fold(name)) && !a.config.OwnLogin:
		return false
	case a.provider == nil:
		return true
	}
	return plainHeaders.MatchString(lower) || a.provider.headers.MatchString(lower)
}

// fold spells a name in lower case, with only its letters and digits. Servers take file_uri, fileUri
// and FileURI for one name.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case 'A' <= r && r <= 'Z':
			return r - 'A' + 'a'
		case 'a' <= r && r <= 'z' || '0' <= r && r <= '9':
			return r
		}
		return -1
	}, name)
}
