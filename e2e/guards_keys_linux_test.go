package e2e

var keyGuards = []guard{
	{"scrubbing", "key-echo", []edit{{"credd", "credd/internal/broker/keys.go", "scrub.New(k.known...)", "scrub.New()"}}},
	{"a key's origins", "key-elsewhere", []edit{{"credd", "credd/internal/broker/keys.go", "!slices.Contains(secret.Origins, origin)", "false"}}},
	{"a key's Host", "key-elsewhere", []edit{{"credd", "credd/internal/broker/admit.go", "case !o.is(r.Host):", "case false:"}}},
	{"an origin's certificate", "key-elsewhere", []edit{{"credd", "credd/internal/broker/transports.go", "RootCAs: roots,", "InsecureSkipVerify: true,"}}},
}
