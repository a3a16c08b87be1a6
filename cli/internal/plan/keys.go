package plan

import (
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"slices"

	"quoll/cli/internal/config"
	"quoll/schemas/control"
	planschema "quoll/schemas/plan"
	"quoll/schemas/settings"
)

// KeySources are what the caller has read for a VM's keys.
type KeySources struct {
	// VMID names the VM's CA.
	VMID string

	// Seed makes the placeholders. It must be the same at every start and in every fork, since the guest may have
	// saved them.
	Seed string

	// Values has the values of the settings' secrets and AWS profiles, by name. A running credd keeps its value for
	// one that is missing.
	Values map[string]string

	// Renewable has the names of those that the host renews.
	Renewable []string

	// MirrorTokens has the tokens of the mirrors, by secret name. The guest goes without one that is missing.
	MirrorTokens map[string]string

	// SystemRoots are the host's CAs, in PEM.
	SystemRoots []byte

	// Running is what the guest trusts already, or nil if the VM is about to start.
	Running *Trust
}

// Trust is what a guest is told to trust, beside its image's own CAs.
type Trust struct {
	// Certificates are those of --ca and the VM's own CAs, in PEM.
	Certificates []byte

	// Origins are those that the VM's own CAs can sign for.
	Origins []string
}

// Keys are a VM's secrets, HTTP rules and CAs. The values of secrets and the key of the CA are not exported: they
// leave this package only in a message for credd. The zero Keys has none.
type Keys struct {
	// Trust is for the guest.
	Trust Trust

	// Placeholders has what the guest gets in place of each secret, by name.
	Placeholders map[string]string

	// AWSPlaceholder stands for the keys of every AWS profile. It is empty if there is none.
	AWSPlaceholder string

	credd settings.Credd
}

// NewKeys binds each secret to its origins, and makes a CA for the intercepted origins that have none yet.
func NewKeys(spec config.Spec, sources KeySources) (Keys, error) {
	keys := Keys{Placeholders: map[string]string{}}
	keys.addSecrets(spec, sources)
	keys.addAWSProfiles(spec, sources)
	keys.addMirrorTokens(spec, sources)
	keys.credd.TokenBudget = spec.TokenBudget.Limit()
	keys.addRules(spec)
	if sources.Running != nil {
		keys.Trust = *sources.Running
	} else {
		// credd gets these even if it has no key yet, since a live change has no room for them.
		keys.credd.Roots = slices.Concat(ExtraCAs(spec), sources.SystemRoots)
	}
	if len(keys.Trust.Certificates) == 0 {
		keys.Trust.Certificates = ExtraCAs(spec)
	}
	if err := keys.addCA(sources.VMID, spec.Intercepted()); err != nil {
		return Keys{}, err
	}
	return keys, nil
}

// ExtraCAs returns the certificates of --ca, in PEM.
func ExtraCAs(spec config.Spec) []byte {
	var certificates []byte
	for _, ca := range spec.CAs {
		certificates = append(certificates, ca.PEM...)
	}
	return certificates
}

func placeholder(seed, name string) string {
	return fmt.Sprintf("quoll-placeholder-%.16x", sha256.Sum256([]byte(seed+name)))
}

// add gives a secret its placeholder.
func (k *Keys) add(seed string, secret settings.Secret) {
	secret.Placeholder = placeholder(seed, secret.Name)
	k.Placeholders[secret.Name] = secret.Placeholder
	k.credd.Secrets = append(k.credd.Secrets, secret)
}

func (k *Keys) addSecrets(spec config.Spec, sources KeySources) {
	for _, bound := range spec.Secrets {
		i := slices.IndexFunc(k.credd.Secrets, func(s settings.Secret) bool { return s.Name == bound.Name })
		if i >= 0 {
			k.credd.Secrets[i].Origins = append(k.credd.Secrets[i].Origins, bound.Origin)
			continue
		}
		secret := settings.Secret{Name: bound.Name, Value: sources.Values[bound.Name], Origins: []string{bound.Origin}}
		for _, header := range spec.SecretHeaders {
			if header.Secret == bound.Name {
				secret.Headers = append(secret.Headers, header.Header)
			}
		}
		for _, parameter := range spec.SecretQuery {
			if parameter.Secret == bound.Name {
				secret.Parameters = append(secret.Parameters, parameter.Parameter)
			}
		}
		secret.Renewable = slices.Contains(sources.Renewable, bound.Name)
		k.add(sources.Seed, secret)
	}
}

// addAWSProfiles gives all profiles one placeholder, since the guest has one key id. The origin decides which signs.
func (k *Keys) addAWSProfiles(spec config.Spec, sources KeySources) {
	for _, grant := range spec.AWS {
		name := grant.SecretName()
		i := slices.IndexFunc(k.credd.Secrets, func(s settings.Secret) bool { return s.Name == name })
		if i >= 0 {
			k.credd.Secrets[i].Origins = append(k.credd.Secrets[i].Origins, grant.Origin)
			continue
		}
		k.AWSPlaceholder = placeholder(sources.Seed, "aws:")
		k.credd.Secrets = append(k.credd.Secrets, settings.Secret{
			Name:        name,
			Placeholder: k.AWSPlaceholder,
			Value:       sources.Values[name],
			Origins:     []string{grant.Origin},
			Renewable:   true,
			Signs:       true,
		})
	}
}

// addMirrorTokens binds each token for reading only, so that the guest cannot publish a package with it.
func (k *Keys) addMirrorTokens(spec config.Spec, sources KeySources) {
	added := map[string]bool{}
	for _, mirror := range spec.KeyedMirrors() {
		name := mirror.SecretName()
		token, found := sources.MirrorTokens[name]
		if !found || added[name] {
			continue
		}
		added[name] = true
		secret := settings.Secret{Name: name, Value: token, Origins: []string{mirror.Origin()}, ReadOnly: true}
		k.add(sources.Seed, secret)
	}
}

func (k *Keys) addRules(spec config.Spec) {
	for _, rule := range spec.Rules() {
		k.credd.Rules = append(k.credd.Rules, settings.Rule(rule))
	}
	for _, api := range spec.APIs {
		k.credd.APIs = append(k.credd.APIs, settings.API{
			Origin:        api.Origin,
			Kind:          api.Kind,
			Base:          api.Base,
			Paths:         api.Paths,
			Headers:       api.Headers,
			OwnLogin:      api.OwnLogin,
			ProviderTools: spec.AllowsProviderTools(),
		})
	}
}

// addCA makes a CA for those of the origins that no CA of the VM's can sign for.
func (k *Keys) addCA(vmID string, origins []string) error {
	origins = slices.DeleteFunc(origins, func(origin string) bool { return slices.Contains(k.Trust.Origins, origin) })
	if len(origins) == 0 {
		return nil
	}
	// The list of certificates only grows, so its length makes the name unique.
	certificate, key, err := newCA(fmt.Sprint(vmID, " ", len(k.Trust.Certificates)), origins)
	if err != nil {
		return err
	}
	k.credd.CACertificate, k.credd.CAKey = certificate, key
	encoded := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	k.Trust.Certificates = slices.Concat(k.Trust.Certificates, encoded)
	k.Trust.Origins = slices.Concat(k.Trust.Origins, origins)
	return nil
}

func (b *builder) addCredd(vm VM) error {
	message, err := settings.CreddCodec.Marshal(vm.Keys.credd)
	if err != nil {
		return err
	}
	return b.addDaemon(planschema.Credd, message)
}

// CreddChange returns what brings a running VM's credd to these keys.
func (k Keys) CreddChange() (control.Change, error) {
	return creddChange(settings.CreddChange{Whole: k.credd})
}

// A SecretValue is one secret's new value. settings.capnp's CreddChange explains the fields.
type SecretValue struct {
	Name, Value string
	Renewable   bool
	Advice      string
	Unchanged   bool
}

// Change returns what gives a running VM that value. An empty value withdraws the secret.
func (v SecretValue) Change() (control.Change, error) {
	change, err := creddChange(settings.CreddChange{
		Name: v.Name, Value: v.Value, Renewable: v.Renewable, Advice: v.Advice, Unchanged: v.Unchanged,
	})
	switch {
	case v.Unchanged:
		change.Slot = "answer about " + v.Name // It must not push out the change that has the value.
	case v.Renewable:
		change.Slot = "value of " + v.Name
	}
	return change, err
}

func creddChange(change settings.CreddChange) (control.Change, error) {
	message, err := settings.CreddChangeCodec.Marshal(change)
	if err != nil {
		return control.Change{}, err
	}
	return control.Change{Role: planschema.Credd, Settings: message}, nil
}
