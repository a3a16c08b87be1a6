package broker

import (
	"fmt"
	"slices"

	"quoll/credd/internal/agentapi"
	"quoll/credd/internal/rules"
	"quoll/credd/internal/scrub"
	"quoll/internal/awskeys"
	"quoll/schemas/settings"
)

// keys are the VM's secrets and rules at one moment, and are never changed.
type keys struct {
	secrets []settings.Secret        // one that has been withdrawn has no value
	origins map[string]*rules.Set    // each origin that is intercepted
	apis    map[string]*agentapi.API // those of them that serve an agent
	leases  leases

	// known has the values that the scrubber looks for. It keeps former ones, since they may still work and an origin
	// may remember them.
	known    []knownKey
	scrubber *scrub.Scrubber
}

// A knownKey is a value that a secret has had, or a part of one.
type knownKey struct{ name, text string }

// maxRenewed bounds what is known of a secret that is renewed, whose older values have expired.
const maxRenewed = 16

// remember adds what must be scrubbed of a secret's present value.
func remember(known []knownKey, secret settings.Secret) []knownKey {
	texts := []string{secret.Value}
	if keys, err := awskeys.Decode(secret.Value); secret.Signs && err == nil {
		texts = []string{keys.Secret, keys.SessionToken}
	}
	isOwn := func(key knownKey) bool { return key.name == secret.Name }
	for _, text := range texts {
		key := knownKey{name: secret.Name, text: text}
		if text != "" {
			// One that was known moves to the end, so that the oldest is never the present one.
			known = append(slices.DeleteFunc(known, func(old knownKey) bool { return old == key }), key)
		}
	}
	count := 0
	for i, key := range slices.Backward(known) {
		if isOwn(key) {
			count++
		}
		if isOwn(key) && secret.Renewable && count > maxRenewed {
			known = slices.Delete(known, i, i+1)
		}
	}
	return known
}

// nameOf returns the name of the secret that has had a value.
func (k *keys) nameOf(text string) string {
	for _, key := range k.known {
		if key.text == text {
			return key.name
		}
	}
	return ""
}

// noKeys returns the keys of a VM that has none.
func noKeys() *keys { return &keys{scrubber: scrub.New()} }

// apply returns the keys after a change. The requests that rest on what it takes away are ended.
func (k *keys) apply(change settings.CreddChange) (*keys, error) {
	if change.Unchanged {
		return k, nil
	}
	if change.Name != "" {
		return k.next(k.secretsWith(change.Name, change.Value, change.Renewable), k.origins, k.apis), nil
	}
	secrets, err := k.fillValues(change.Whole.Secrets)
	if err != nil {
		return nil, err
	}
	apis := map[string]*agentapi.API{}
	for _, api := range change.Whole.APIs {
		apis[api.Origin], err = agentapi.New(api)
		if err != nil {
			return nil, err
		}
	}
	origins, err := k.ruleSets(change.Whole)
	if err != nil {
		return nil, err
	}
	return k.next(secrets, origins, apis), nil
}

func (k *keys) next(secrets []settings.Secret, origins map[string]*rules.Set, apis map[string]*agentapi.API) *keys {
	known := slices.Clone(k.known)
	for _, secret := range secrets {
		//guard:scrubbing
		known = remember(known, secret)
	}
	var texts []string
	for _, key := range known {
		texts = append(texts, key.text)
	}
	return &keys{
		secrets:  secrets,
		origins:  origins,
		apis:     apis,
		known:    known,
		scrubber: scrub.New(texts...),
		leases:   k.leases.renew(secrets, apis),
	}
}

// secretsWith returns the secrets with a new value for one. An empty value withdraws it.
func (k *keys) secretsWith(name, value string, isRenewable bool) []settings.Secret {
	secrets := slices.Clone(k.secrets)
	for i := range secrets {
		//guard:key-removal $ && $2 != ""
		if secrets[i].Name == name {
			secrets[i].Value = value
			secrets[i].Renewable = isRenewable
		}
	}
	return secrets
}

// fillValues gives each secret that has no value the one that it has now.
func (k *keys) fillValues(secrets []settings.Secret) ([]settings.Secret, error) {
	secrets = slices.Clone(secrets)
	for i, secret := range secrets {
		if secret.Value != "" {
			continue
		}
		old := slices.IndexFunc(k.secrets, func(s settings.Secret) bool { return s.Name == secret.Name })
		if old < 0 {
			return nil, fmt.Errorf("the secret %s has no value", secret.Name)
		}
		secrets[i].Value = k.secrets[old].Value
		secrets[i].Renewable = k.secrets[old].Renewable
	}
	return secrets, nil
}

// ruleSets returns a set, which may be empty, for each origin that has a secret, an API or a rule. An origin whose
// rules stay the same keeps its set, and with that its count of recent requests.
func (k *keys) ruleSets(config settings.Credd) (map[string]*rules.Set, error) {
	byOrigin := map[string][]settings.Rule{}
	for _, secret := range config.Secrets {
		for _, origin := range secret.Origins {
			byOrigin[origin] = nil
		}
	}
	for _, api := range config.APIs {
		byOrigin[api.Origin] = nil
	}
	for _, rule := range config.Rules {
		byOrigin[rule.Origin] = append(byOrigin[rule.Origin], rule)
	}
	sets := map[string]*rules.Set{}
	for origin, list := range byOrigin {
		if old := k.origins[origin]; old != nil && old.Equals(list) {
			sets[origin] = old
			continue
		}
		set, err := rules.NewSet(list)
		if err != nil {
			return nil, err
		}
		sets[origin] = set
	}
	return sets, nil
}

// boundTo returns the secrets that may be sent to an origin.
func (k *keys) boundTo(origin string) []settings.Secret {
	var bound []settings.Secret
	for _, secret := range k.secrets {
		//guard:key-origins true
		if slices.Contains(secret.Origins, origin) {
			bound = append(bound, secret)
		}
	}
	return bound
}

// valueAt returns the value of a secret that is bound to an origin, or "".
func (k *keys) valueAt(origin, name string) string {
	for _, secret := range k.boundTo(origin) {
		if secret.Name == name {
			return secret.Value
		}
	}
	return ""
}
