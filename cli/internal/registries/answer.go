package registries

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"quoll/cli/internal/config"
)

// Kind is the role that a registry plays for a tool.
type Kind string

// Every tool has Packages. Go has Checksums too, and a BuiltIn proxy, which it would use with no setting at all.
const (
	Packages  Kind = "packages"
	Checksums Kind = "checksums"
	BuiltIn   Kind = "built-in"
)

const (
	// MaxAnswer bounds what is kept of a Script's output.
	MaxAnswer = 256 << 10

	// maxOrigins is more than any image names, and few enough for a user to read.
	maxOrigins = 16
)

// Script returns the shell script that asks an image's copy of a tool. It prints nothing if there is none.
func Script(tool string) string { return "cd /\n" + managers[tool].script }

// ParseAnswer returns the origins that a Script's output names for some kinds of registry. A guest wrote it.
func ParseAnswer(answer string, kinds []Kind) ([]string, error) {
	var origins []string
	for line := range strings.Lines(answer) {
		kind, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		if !slices.Contains(kinds, Kind(kind)) {
			continue
		}
		origin, err := Origin(text)
		if err != nil || origin == "" {
			continue // The tool could not reach it either.
		}
		origins = config.Union(origins, origin)
		if len(origins) > maxOrigins {
			return nil, fmt.Errorf("the image names over %d hosts", maxOrigins)
		}
	}
	return origins, nil
}

// IsPublicWebOrigin reports whether an origin is a name in the public DNS, on port 443 or 80.
func IsPublicWebOrigin(origin string) bool {
	host, port, err := net.SplitHostPort(origin)
	if err != nil || (port != "443" && port != "80") {
		return false
	}
	if _, err := netip.ParseAddr(host); err == nil {
		return false
	}
	dot := strings.LastIndex(host, ".")
	topLevelDomain := host[dot+1:]
	_, isDelegated := publicsuffix.PublicSuffix("name." + topLevelDomain)
	return dot > 0 && isDelegated && topLevelDomain != "arpa" && topLevelDomain != "onion"
}
