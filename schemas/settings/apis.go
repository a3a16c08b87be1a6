package settings

// The kinds of API. Of the last, credd knows neither the paths nor the bodies.
const (
	AnthropicAPI = "anthropic"
	OpenAIAPI    = "openai"
	GoogleAPI    = "google"
	OtherAPI     = "other"
)
