package registries

import (
	"encoding/base64"
	"net/url"

	"quoll/cli/internal/config"
)

// GuestConfig points a guest's package managers at the user's mirrors. It holds placeholders, and no token.
type GuestConfig struct {
	Env []string

	// NPMRC and Cargo are those tools' settings files, which the guest puts below any that a user or a project has.
	NPMRC, Cargo string
}

// guestMirror is a mirror with the placeholder that stands for its token.
type guestMirror struct {
	config.Mirror
	placeholder string // empty if there is no token
}

// Configure returns the guest's settings for some mirrors. placeholders are keyed by the names of their secrets.
func Configure(mirrors []config.Mirror, placeholders map[string]string) GuestConfig {
	var guest GuestConfig
	for _, tool := range Tools() {
		var own []guestMirror
		for _, mirror := range mirrors {
			if mirror.Tool == tool {
				own = append(own, guestMirror{mirror, placeholders[mirror.SecretName()]})
			}
		}
		if configure := managers[tool].configure; len(own) > 0 && configure != nil {
			configure(&guest, own)
		}
	}
	return guest
}

// userinfo returns the mirror's login for HTTP's Basic scheme.
func (m guestMirror) userinfo() (user, password string) {
	if m.User == "" {
		return m.placeholder, ""
	}
	return m.User, m.placeholder
}

// basicCredentials returns userinfo as an Authorization header has it.
func (m guestMirror) basicCredentials() string {
	user, password := m.userinfo()
	return base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
}

// withLogin returns the setting's value, with the placeholder in it if it is a URL that has a token.
func (m guestMirror) withLogin() string {
	u := webURL(m.Value)
	if u == nil || m.placeholder == "" {
		return m.Value
	}
	u.User = url.UserPassword(m.userinfo())
	return u.String()
}
