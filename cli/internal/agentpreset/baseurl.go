package agentpreset

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"quoll/internal/policy/grant"
	"quoll/internal/policy/httppath"
)

// maxBaseURL is far more than any gateway's.
const maxBaseURL = 2 << 10

// A BaseURL is where an agent sends its requests.
type BaseURL struct {
	// Origin is HOST:PORT. Path is normalised, and has no slash at its end.
	Origin, Path string
}

func (b BaseURL) String() string {
	if b.Origin == "" {
		return ""
	}
	return "https://" + strings.TrimSuffix(b.Origin, ":443") + b.Path
}

// ParseBaseURL never quotes the text, which may hold a password.
func ParseBaseURL(text string) (BaseURL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil || u.Host == "" || len(text) > maxBaseURL:
		return BaseURL{}, errors.New("it is not a URL such as https://gateway.example.com/v1")
	case u.Scheme != "https":
		return BaseURL{}, errors.New("it does not start with https://, and a key is sent only over HTTPS")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return BaseURL{}, errors.New("it has a user, a query or a fragment, which the guest could read")
	}
	address, _ := netip.ParseAddr(u.Hostname()) // A name is no address.
	if address.IsLoopback() || strings.EqualFold(u.Hostname(), "localhost") {
		return BaseURL{}, errors.New("it names this machine's loopback, which a guest calls " + grant.HostName)
	}
	host, err := grant.Parse(u.Host)
	origin, isSingle := host.Origin()
	if err != nil || !isSingle {
		return BaseURL{}, errors.New("its host is not one name or address")
	}
	path, err := httppath.Normalise("/" + u.EscapedPath())
	if err != nil {
		return BaseURL{}, fmt.Errorf("its path cannot be used, since %w", err)
	}
	return BaseURL{Origin: origin, Path: strings.TrimSuffix(path, "/")}, nil
}

// isProviders reports whether the URL only spells out where the provider's API is anyway.
func (b BaseURL) isProviders(p Preset) bool {
	for _, secret := range p.Secrets {
		if secret.Origin == b.Origin && providerKinds[b.Origin] != "" {
			return true
		}
	}
	return false
}
