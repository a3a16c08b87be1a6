package boot

import (
	"cmp"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"

	"quoll/cli/internal/keytext"
	"quoll/cli/internal/spec"
	"quoll/cli/internal/store"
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
	for _, rule := range s.Rules() {
		k.credd.Rules = append(k.credd.Rules, settings.Rule(rule))
	}
	for _, api := range s.APIs {
		k.credd.APIs = append(k.credd.APIs, settings.API{
			Origin: api.Origin, Kind: api.Kind, Base: api.Base, Paths: api.Paths, Headers: api.Headers,
			OwnLogin: api.OwnLogin, ProviderTools: s.AllowsProviderTools(),
		})
	}
	k.gitConfig, k.trusted, k.vouched = gitConfig(s, k.credd.Secrets), []byte(cmp.Or(had.Certificates, string(k.extra))), had.Vouched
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

func (k *keys) bind(m Machine, bound spec.Secret, had store.Session) (err error) {
	name := bound.Name
	if i := slices.IndexFunc(k.credd.Secrets, func(s settings.Secret) bool { return s.Name == name }); i >= 0 {
		k.credd.Secrets[i].Origins = append(k.credd.Secrets[i].Origins, bound.Origin)
		return nil
	}
	// The placeholder is the same at every start, since the guest may have saved it.
	secret := settings.Secret{Name: name, Origins: []string{bound.Origin}, Placeholder: fmt.Sprintf("quoll-placeholder-%.16x", sha256.Sum256([]byte(cmp.Or(m.Record.Ancestor, m.Record.ID)+name)))}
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
	return control.Change{Role: plan.Credd, Settings: blob, Kind: control.EventChange, Note: note}, err
}
