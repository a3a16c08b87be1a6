package e2e

var keyGuards = []guard{
	{"scrubbing", "key-echo", []edit{{"credd", "credd/internal/broker/keys.go", "scrub.New(k.known...)", "scrub.New()"}}},
	{"checking compressed replies", "key-echo", []edit{{"credd", "credd/internal/coding/gate.go", "{ g.key = key }", "{}"}}},
	{"unknown encodings", "key-echo", []edit{{"credd", "credd/internal/broker/response.go", "err != nil && body.Length != 0", "err != nil && false"}}},
	{"widening ranges", "key-parts", []edit{
		{"credd", "credd/internal/broker/response.go", "wanted.Widen(asked.Header, e.margin)", ""},
		{"credd", "credd/internal/broker/response.go", "partial && response.ContentLength != 0", "partial && false"},
	}},
	{"wrapped encodings", "key-parts", []edit{{"credd", "credd/internal/scrub/escapes.go", "minUnwrapped = 16", "minUnwrapped = 1600"}}},
	{"holding back by class", "key-guesses", []edit{{"credd", "credd/internal/scrub/stream.go", "	beyondReach := max(0, len(data)-scrubber.reach)", `begun := false
		for _, g := range scrubber.groups { for _, list := range g.byHash { begun = begun || len(data) > 12 && string(data[len(data)-12:]) == list[0].key[:12] } }
		if !begun { return len(data) }
		beyondReach := max(0, len(data)-scrubber.reach)`}}},
	{"passing compressed replies as they are", "keyed-replies", []edit{{"credd", "credd/internal/coding/check.go", `case c.gate.key != "":`, "case !c.gate.opened:"}}},
	{"journalling a mask", "keyed-replies", []edit{{"credd", "credd/internal/broker/exchange.go", "if !e.reported[event] {", "if false {"}}},
	{"a key's origins", "key-elsewhere", []edit{{"credd", "credd/internal/broker/keys.go", "!slices.Contains(secret.Origins, origin)", "false"}}},
	{"a key's Host", "key-elsewhere", []edit{{"credd", "credd/internal/broker/admit.go", "case !o.is(r.Host):", "case false:"}}},
	{"an origin's certificate", "key-elsewhere", []edit{{"credd", "credd/internal/broker/transports.go", "RootCAs: roots,", "InsecureSkipVerify: true,"}}},
}
