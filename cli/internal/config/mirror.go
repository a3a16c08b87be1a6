package config

import (
	"slices"
	"strings"

	"quoll/cli/internal/config/awsgrant"
	"quoll/cli/internal/config/httprule"
)

// A Mirror is one of the user's settings for a package manager, which the guest's copy of that tool gets too.
// It never holds a token.
type Mirror struct {
	Tool string `json:"tool"`

	// Key names the setting. Value is a URL as the guest reaches it, or a word such as "direct".
	Key   string `json:"key"`
	Value string `json:"value"`

	// Grant opens that URL. It is empty for a word.
	Grant string `json:"grant,omitempty"`

	// Auth says how the tool sends its token, if the user has one. User goes with a Basic one.
	Auth string `json:"auth,omitempty"`
	User string `json:"user,omitempty"`
}

// The ways in which a mirror's token is sent. A Raw one is the whole header.
const (
	Basic  = "Basic"
	Bearer = "Bearer"
	Raw    = "raw"
)

// SecretName is what credd and the journal call the mirror's token. No variable can have that name.
func (m Mirror) SecretName() string {
	return "@" + m.Tool + ":" + strings.TrimPrefix(m.Value, "https://")
}

// Origin is where the mirror's token is sent.
func (m Mirror) Origin() string {
	origin, _ := httprule.ParseOrigin(m.Grant) // A grant that is no origin gets no token.
	return origin
}

// ReachableMirrors leaves out those whose grant has been revoked. A mirror grants nothing by itself.
func (s Spec) ReachableMirrors() []Mirror {
	isRevoked := func(m Mirror) bool { return m.Grant != "" && !isGranted(m.Grant, s.Allow) }
	return slices.DeleteFunc(slices.Clone(s.Mirrors), isRevoked)
}

// KeyedMirrors returns the reachable mirrors that have a token.
func (s Spec) KeyedMirrors() []Mirror {
	return slices.DeleteFunc(s.ReachableMirrors(), func(m Mirror) bool { return m.Auth == "" })
}

// storageRules leaves out those for an origin that the VM may use as a whole, which a rule would narrow.
func (s Spec) storageRules() []Rule {
	return slices.DeleteFunc(slices.Clone(s.StorageRules), func(rule Rule) bool { return s.isOpen(rule.Origin) })
}

// isOpen reports whether the VM may make any request of an origin, whatever its storage rules say.
func (s Spec) isOpen(origin string) bool {
	hasRate := false
	for _, rule := range s.HTTP {
		if rule.Origin != origin {
			continue
		}
		if len(rule.Methods)+len(rule.Paths) > 0 {
			return false
		}
		hasRate = true
	}
	hasSecret := slices.ContainsFunc(s.Secrets, func(secret Secret) bool { return secret.Origin == origin })
	isSigned := slices.ContainsFunc(s.AWS, func(g awsgrant.Grant) bool { return g.Origin == origin })
	return hasSecret || isSigned || hasRate || isGranted(origin, s.Allow)
}
