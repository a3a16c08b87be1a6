package agentapi

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"quoll/internal/policy/httppath"
	"quoll/schemas/settings"
)

// A provider is what agents need of one kind of API.
type provider struct {
	endpoints  []endpoint
	parameters []string       // of a query
	headers    *regexp.Regexp // in lower case, beside plainHeaders

	// The rest is about bodies. A field is named "parent.name" as fold spells them, and arrays do not count.

	// opaque fields hold a tool's schema or arguments, which may have any names, and on which the provider does not
	// act.
	opaque []string
	// forbidden are the fields that must be absent or empty, beside those that forbiddenName matches.
	forbidden []string
	// toolTypes are the tools that run in the guest, or that reach no host. They stand in the toolTypeFields.
	toolTypes      *regexp.Regexp
	toolTypeFields []string
	// toolNames, if there are any, are all the fields that a tool may have.
	toolNames []string
}

type bodyKind int

const (
	noBody bodyKind = iota
	checkedJSON
	anyBody
)

type credentialNeed int

const (
	credentialRequired credentialNeed = iota
	credentialOptional
)

// An endpoint's path lies under the API's base.
type endpoint struct {
	methods    []string
	path       httppath.Pattern
	body       bodyKind
	credential credentialNeed

	needsOwnLogin, needsProviderTools bool
}

func (e endpoint) covers(method, path string) bool {
	return slices.Contains(e.methods, method) && e.path.Matches(path, "")
}

// at returns a copy of the endpoint for each path in a list that is separated by spaces.
func (e endpoint) at(paths string) (endpoints []endpoint) {
	for text := range strings.FieldsSeq(paths) {
		pattern, err := httppath.Parse(text)
		if err != nil {
			panic(err) // They are all in this file.
		}
		e.path = pattern
		endpoints = append(endpoints, e)
	}
	return endpoints
}

var (
	get  = []string{http.MethodGet, http.MethodHead}
	post = []string{http.MethodPost}

	readEndpoint = endpoint{methods: get}
	jsonEndpoint = endpoint{methods: post, body: checkedJSON}
)

var openAIProvider = &provider{
	endpoints: slices.Concat(
		jsonEndpoint.at(`/responses /responses/compact /responses/input_tokens /chat/completions
				/memories/trace_summarize /images/generations /images/edits`),
		readEndpoint.at("/models /models/*"),
		endpoint{methods: post, body: checkedJSON, needsProviderTools: true}.at("/alpha/search"),
	),
	parameters: []string{"client_version", "api-version"},
	headers: regexp.MustCompile(`^(openai-beta|originator|version|(session|thread|conversation)[-_]id|` +
		`x-codex-[a-z0-9-]+|x-openai-(subagent|memgen-request|internal-codex-[a-z-]+))$`),
	opaque: strings.Fields(`tools.parameters tools.outputschema function.parameters format.schema jsonschema.schema
			input.arguments input.action input.internalchatmessagemetadatapassthrough content.annotations`),
	forbidden: []string{"prompt.id"}, // A stored prompt brings its own tools.
	toolTypes: regexp.MustCompile(`^(function|custom|namespace|tool_search|` +
		`local_shell|apply_patch|image_generation)$`),
	toolTypeFields: []string{"tools.type"},
}

// chatGPT is OpenAI's API as Codex reaches it with a subscription. The same token opens the user's conversations, cloud
// tasks and connected apps at this host, and none of those is listed.
func chatGPT() *provider {
	p := *openAIProvider
	p.endpoints = slices.Concat(
		jsonEndpoint.at(`/codex/responses /codex/responses/compact /codex/memories/trace_summarize
			/codex/images/generations /codex/images/edits`),
		// Codex reads its models, the plan's limits, and an organisation's settings.
		readEndpoint.at(`/codex/models /wham/usage /wham/accounts/check /wham/config/bundle /wham/config/requirements
			/wham/settings/user`),
		endpoint{methods: post, body: checkedJSON, needsProviderTools: true}.at("/codex/alpha/search"),
	)
	p.headers = regexp.MustCompile(openAIProvider.headers.String() + `|^chatgpt-account-id$`)
	return &p
}

var providers = map[string]*provider{
	settings.AnthropicAPI: {
		endpoints: slices.Concat(
			jsonEndpoint.at("/v1/messages /v1/messages/count_tokens"),
			readEndpoint.at("/v1/models /v1/models/*"),
			// Claude Code reads its organisation's settings, and a subscription's plan and use.
			readEndpoint.at(`/api/claude_code/settings /api/claude_code/policy_limits
				/api/claude_code/organizations/metrics_enabled /api/claude_code_penguin_mode
				/api/claude_cli/bootstrap /api/claude_cli_profile
				/api/oauth/profile /api/oauth/usage /api/oauth/claude_cli/roles /api/oauth/account/settings`),
			endpoint{methods: get, credential: credentialOptional}.at("/api/hello"),
			endpoint{methods: post, body: checkedJSON, needsOwnLogin: true}.at("/api/oauth/claude_cli/create_api_key"),
			endpoint{methods: get, credential: credentialOptional, needsProviderTools: true}.at("/api/web/domain_info"),
		),
		parameters: []string{"beta", "limit", "after_id", "before_id", "account_uuid", "entrypoint", "model", "domain"},
		headers: regexp.MustCompile(`^(anthropic-(version|beta|client-[a-z-]+|dangerous-direct-browser-access)|` +
			`x-app|x-claude-[a-z0-9-]+)$`),
		opaque: strings.Fields(`content.input content.citations tools.inputschema tools.inputexamples
			definition.inputschema definition.inputexamples format.schema outputformat.schema`),
		toolTypes: regexp.MustCompile(`^(custom|(bash|text_editor|computer|memory|advisor|wait|` +
			`tool_search_tool_(regex|bm25))(_\d{8})?)$`),
		toolTypeFields: []string{"tools.type", "definition.type"},
	},
	settings.OpenAIAPI:  openAIProvider,
	settings.ChatGPTAPI: chatGPT(),
	settings.GoogleAPI: {
		endpoints: slices.Concat(
			jsonEndpoint.at(`/v1*/models/*:generateContent /v1*/models/*:streamGenerateContent /v1*/models/*:countTokens
				/v1*/models/*:embedContent /v1*/models/*:batchEmbedContents`),
			readEndpoint.at("/v1*/models /v1*/models/*"),
		),
		parameters: []string{"alt", "pageSize", "pageToken"},
		headers:    regexp.MustCompile(`^(x-goog-api-client|x-server-timeout)$`),
		opaque: strings.Fields(`functioncall.args functionresponse.response
			functiondeclarations.parameters functiondeclarations.response
			functiondeclarations.parametersjsonschema functiondeclarations.responsejsonschema
			generationconfig.responseschema generationconfig.responsejsonschema`),
		forbidden: []string{"parts.filedata"},
		toolNames: []string{"functiondeclarations"},
	},
}

// These hold for every provider, at any depth, since each adds fields and a gateway takes those of several.
var (
	// forbiddenName matches remote servers, containers, stored requests, tools that have no type, and credentials.
	forbiddenName = regexp.MustCompile(`^(mcpservers?|container|cachedcontent|plugins|websearchoptions|` +
		`googlesearch.*|urlcontext|apibase|apikey|accesstoken|authorization.*|(extra)?headers|extrabody)$|` +
		`webhook|callback`)

	// addressName matches the fields that hold a URL, which must then hold its own data.
	addressName = regexp.MustCompile(`ur[il]s?$`)

	// fileName matches those that hold a file or its id, and in which a gateway takes a URL too.
	fileName = regexp.MustCompile(`^file(data|id)$`)

	// searchingModel matches the models that search the web without a tool.
	searchingModel = regexp.MustCompile(`(?i)search|:online|sonar`)
)
