package boot

import (
	"cmp"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"

	"quoll/cli/internal/config"
	"quoll/cli/internal/keytext"
	"quoll/cli/internal/registries"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
	"quoll/schemas/control"
	"quoll/schemas/plan"
	"quoll/schemas/settings"
)

// keys is a VM's secrets and rules as each side sees them.
type keys struct {
	credd settings.Credd

	// extra is the certificates of --ca.
	extra []byte

	// fromCaller names the secrets whose values did not come from the store.
	fromCaller []string

	// vouched are the origins for which a CA among the trusted has been made.
	vouched []string

	// For the guest.
	env                []string
	trusted, hostRoots []byte
	gitConfig          string
	mirrors            registries.GuestConfig
}

// keys adds to what a running VM has. For one that is about to start, the session is empty.
func (m Machine) keys(had store.Session) (k keys, err error) {
	s := m.Record.Settings
	for _, ca := range s.CAs {
		k.extra = append(k.extra, ca.PEM...)
	}
	for _, bound := range s.Secrets {
		if err := k.bind(m, bound, had); err != nil {
			return keys{}, err
		}
	}
	k.gitConfig = m.gitConfig(k.credd.Secrets)
	k.bindMirrors(m)
	for _, rule := range s.Rules() {
		k.credd.Rules = append(k.credd.Rules, settings.Rule(rule))
	}
	for _, api := range s.APIs {
		k.credd.APIs = append(k.credd.APIs, settings.API{
			Origin: api.Origin, Kind: api.Kind, Base: api.Base, Paths: api.Paths, Headers: api.Headers,
			OwnLogin: api.OwnLogin, ProviderTools: s.AllowsProviderTools(),
		})
	}
	k.trusted, k.vouched = []byte(cmp.Or(had.Certificates, string(k.extra))), had.Vouched
	roots := systemRoots()
	if had.Settings == nil {
		k.credd.Roots = slices.Concat(k.extra, roots) // Even with no key yet, since a change has no room for them.
	}
	if origins := slices.DeleteFunc(s.Intercepted(), func(origin string) bool { return slices.Contains(had.Vouched, origin) }); len(origins) > 0 {
		k.credd.CACertificate, k.credd.CAKey, err = newCA(fmt.Sprint(m.Record.ID, " ", len(k.trusted)), origins)
		k.trusted = append(k.trusted, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: k.credd.CACertificate})...)
		k.vouched = slices.Concat(k.vouched, origins)
	}
	if len(k.trusted) > 0 {
		k.hostRoots = roots
	}
	return k, err
}

func (k keys) note(session *store.Session) {
	session.CallersSecrets, session.Certificates, session.Vouched = k.fromCaller, string(k.trusted), k.vouched
}

func (k *keys) bind(m Machine, bound config.Secret, had store.Session) (err error) {
	name := bound.Name
	if i := slices.IndexFunc(k.credd.Secrets, func(s settings.Secret) bool { return s.Name == name }); i >= 0 {
		k.credd.Secrets[i].Origins = append(k.credd.Secrets[i].Origins, bound.Origin)
		return nil
	}
	secret := settings.Secret{Name: name, Origins: []string{bound.Origin}, Placeholder: m.placeholder(name)}
	for _, h := range m.Record.Settings.SecretHeaders {
		if h.Secret == name {
			secret.Headers = append(secret.Headers, h.Header)
		}
	}
	switch value := os.Getenv(name); {
	case had.Settings != nil && had.Settings.HasSecret(name): // credd keeps the value.
		if slices.Contains(had.CallersSecrets, name) {
			k.fromCaller = append(k.fromCaller, name)
		}
	case value != "" && m.Record.Ephemeral: // A kept VM must start the same from any shell or service.
		secret.Value, err = keytext.Clean("$"+name, value)
		k.fromCaller = append(k.fromCaller, name)
	default:
		secret.Value, err = m.storedSecret(name)
	}
	k.credd.Secrets, k.env = append(k.credd.Secrets, secret), append(k.env, name+"="+secret.Placeholder)
	return err
}

// placeholder is the same at every start, since the guest may have saved it.
func (m Machine) placeholder(secret string) string {
	return fmt.Sprintf("quoll-placeholder-%.16x", sha256.Sum256([]byte(cmp.Or(m.Record.Ancestor, m.Record.ID)+secret)))
}

// bindMirrors reads the mirrors' tokens from the user's settings. A VM starts without one that has gone from there.
func (k *keys) bindMirrors(m Machine) {
	s := m.Record.Settings
	host := registries.Host{State: m.Home.DataFolder(), Projects: s.WritableFolders()}
	placeholders := map[string]string{}
	for _, mirror := range s.KeyedMirrors() {
		name := mirror.SecretName()
		if placeholders[name] != "" {
			continue
		}
		token, err := host.Token(mirror)
		if err != nil {
			report.Say(fmt.Sprintf("warning: the guest goes without a token for %s: %v", mirror.Value, err))
			continue
		}
		placeholders[name] = m.placeholder(name)
		k.credd.Secrets = append(k.credd.Secrets, settings.Secret{
			Name: name, Placeholder: placeholders[name], Value: token, Origins: []string{mirror.Origin()}, ReadOnly: true,
		})
	}
	k.mirrors = registries.Configure(s.ReachableMirrors(), placeholders)
}

func (m Machine) storedSecret(name string) (string, error) {
	value, err := m.Home.Secret(name)
	if !errors.Is(err, store.ErrNoSecret) {
		return value, err
	}
	if m.Record.Ephemeral {
		return "", fmt.Errorf("the secret %s has no value\nhint: export %[1]s, or store it with `quoll secret set %[1]s`", name)
	}
	return "", fmt.Errorf("%w\nhint: a kept VM does not read your variables; run `quoll secret set %s`", err, name)
}

// SecretChange returns what brings a running VM's credd to a secret's stored value.
func SecretChange(home *store.Home, name string) (control.Change, error) {
	value, err := home.Secret(name)
	if err != nil {
		return control.Change{}, err
	}
	return valueChange(name, value, "secret set "+name)
}

// SecretRemoval returns what stops a running VM's credd from sending a secret.
func SecretRemoval(name string) (control.Change, error) {
	return valueChange(name, "", "secret rm "+name)
}

func valueChange(name, value, note string) (control.Change, error) {
	blob, err := settings.CreddChangeCodec.Marshal(settings.CreddChange{Name: name, Value: value})
	return control.Change{Role: plan.Credd, Settings: blob, Kind: audit.EventChange, Note: note}, err
}
