package boot

import (
	"cmp"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"

	"quoll/cli/internal/chatgpt"
	"quoll/cli/internal/config/awsgrant"
	"quoll/cli/internal/keyinput"
	"quoll/cli/internal/plan"
	"quoll/cli/internal/registries"
	"quoll/cli/internal/renewal"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/secretstore"
	"quoll/internal/hint"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/readfile"
)

// keys are a VM's planned keys, with what the guest and the run state need to know of them.
type keys struct {
	plan.Keys

	// fromCaller names the secrets whose values came from the caller's variables, not from the store.
	fromCaller []string

	systemRoots []byte
	gitConfig   string
}

// loadKeys reads the values that credd lacks. running is the VM's run state, or nil if it is about to start.
func (in Instance) loadKeys(running *store.RunState) (keys, error) {
	values, fromCaller, err := in.secretValues(running)
	if err != nil {
		return keys{}, err
	}
	if err := in.addAWSKeys(values, running); err != nil {
		return keys{}, err
	}
	sources := plan.KeySources{
		VMID:         in.Record.ID,
		Seed:         cmp.Or(in.Record.Ancestor, in.Record.ID),
		Values:       values,
		Renewable:    RenewableSecrets(in.Home, in.Record.Settings, fromCaller),
		MirrorTokens: in.mirrorTokens(),
		SystemRoots:  systemRoots(),
	}
	if running != nil {
		sources.Running = &plan.Trust{Certificates: []byte(running.Certificates), Origins: running.Vouched}
	}
	planned, err := plan.NewKeys(in.Record.Settings, sources)
	if err != nil {
		return keys{}, err
	}
	return keys{
		Keys:        planned,
		fromCaller:  fromCaller,
		systemRoots: sources.SystemRoots,
		gitConfig:   in.gitConfig(values, planned.Placeholders),
	}, nil
}

func (k keys) recordIn(state *store.RunState) {
	state.CallersSecrets = k.fromCaller
	state.Certificates = string(k.Trust.Certificates)
	state.Vouched = k.Trust.Origins
}

// secretValues returns an empty value for a secret that a running credd has already.
func (in Instance) secretValues(running *store.RunState) (values map[string]string, fromCaller []string, err error) {
	values = map[string]string{}
	for _, secret := range in.Record.Settings.Secrets {
		name := secret.Name
		if _, seen := values[name]; seen {
			continue
		}
		var value string
		switch {
		case running != nil && running.Settings.HasSecret(name):
			if slices.Contains(running.CallersSecrets, name) {
				fromCaller = append(fromCaller, name)
			}
		case in.Record.Ephemeral && os.Getenv(name) != "": // A kept VM must start the same from any shell or service.
			value, err = keyinput.Clean("$"+name, os.Getenv(name))
			fromCaller = append(fromCaller, name)
		default:
			value, err = in.storedSecret(name)
		}
		if err != nil {
			return nil, nil, err
		}
		values[name] = value
	}
	return values, fromCaller, nil
}

// addAWSKeys adds the keys of each profile that credd does not have already.
func (in Instance) addAWSKeys(values map[string]string, running *store.RunState) error {
	for _, grant := range in.Record.Settings.AWS {
		isSameProfile := func(old awsgrant.Grant) bool { return old.Profile == grant.Profile }
		isInForce := running != nil && slices.ContainsFunc(running.Settings.AWS, isSameProfile)
		if isInForce || values[grant.SecretName()] != "" {
			continue
		}
		value, err := renewal.AWSKeys(context.Background(), in.Home, grant.Profile)
		if err != nil {
			return err
		}
		values[grant.SecretName()] = value
	}
	return nil
}

func (in Instance) storedSecret(name string) (string, error) {
	var value string
	err := renewal.BeforeUse(context.Background(), in.Home, name, report.Warn)
	if err == nil {
		value, err = in.Home.Secret(name)
	}
	if !errors.Is(err, secretstore.ErrNoSecret) {
		return value, err
	}
	if name == chatgpt.SecretName {
		return "", hint.New("you are not logged in to ChatGPT", "run `quoll login codex`")
	}
	if in.Record.Ephemeral {
		err := fmt.Errorf("the secret %s has no value", name)
		return "", hint.Wrapf(err, "export %[1]s, or store it with `quoll secret set %[1]s`", name)
	}
	return "", hint.Wrapf(err, "a kept VM does not read your variables; run `quoll secret set %s`", name)
}

// mirrorTokens reads the tokens from the user's package managers. A VM starts without one that has gone from there.
func (in Instance) mirrorTokens() map[string]string {
	spec := in.Record.Settings
	host := registries.Host{State: in.Home.DataDir(), Projects: spec.WritableFolders()}
	tokens := map[string]string{}
	for _, mirror := range spec.KeyedMirrors() {
		if _, seen := tokens[mirror.SecretName()]; seen {
			continue
		}
		token, err := host.Token(mirror)
		if err != nil {
			report.Say(fmt.Sprintf("warning: the guest goes without a token for %s: %v", mirror.Value, err))
			continue
		}
		tokens[mirror.SecretName()] = token
	}
	return tokens
}

// systemRoots returns the host's CAs in PEM, for daemons that can open no file.
func systemRoots() []byte {
	for _, path := range append([]string{os.Getenv("SSL_CERT_FILE")}, agentwire.CABundles...) {
		if bundle, err := readfile.FileOrPipe(path, readfile.MaxCertificates); err == nil {
			return onlyCertificates(bundle)
		}
	}
	return nil
}

// onlyCertificates drops all else from a PEM file. It may hold a private key too, and the guest gets a copy.
func onlyCertificates(bundle []byte) []byte {
	var certificates []byte
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		}
	}
	return certificates
}
