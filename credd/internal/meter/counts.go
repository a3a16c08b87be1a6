package meter

import (
	"cmp"
	"strconv"

	"quoll/internal/audit"
)

// maxCount is far above any model's context. A larger count is taken for no count at all.
const maxCount = 1e10

// A count tells a number that was stated from one that was not.
type count struct {
	value    int64
	isStated bool
}

// UnmarshalJSON leaves anything but a count unstated.
func (c *count) UnmarshalJSON(text []byte) error {
	value, err := strconv.ParseFloat(string(text), 64)
	if err == nil && value >= 0 && value <= maxCount {
		*c = count{value: int64(value), isStated: true}
	}
	return nil
}

// raise takes a count if it is higher. Those in a stream are totals so far, and a later event may leave some out.
func (c count) raise(total *int64) { *total = max(*total, c.value) }

// A usage has every provider's names for its counts.
type usage struct {
	// Anthropic leaves the cache out of its input. OpenAI's Responses have the same two names, and include it.
	Input      count `json:"input_tokens"`
	Output     count `json:"output_tokens"`
	CacheRead  count `json:"cache_read_input_tokens"`
	CacheWrite count `json:"cache_creation_input_tokens"`

	InputDetails    cacheDetails `json:"input_tokens_details"`
	RealtimeDetails cacheDetails `json:"input_token_details"`

	// OpenAI's Chat Completions.
	Prompt        count        `json:"prompt_tokens"`
	Completion    count        `json:"completion_tokens"`
	Total         count        `json:"total_tokens"`
	PromptDetails cacheDetails `json:"prompt_tokens_details"`

	// Gemini.
	GeminiPrompt     count `json:"promptTokenCount"`
	GeminiToolPrompt count `json:"toolUsePromptTokenCount"`
	GeminiCached     count `json:"cachedContentTokenCount"`
	GeminiCandidates count `json:"candidatesTokenCount"`
	GeminiResponse   count `json:"responseTokenCount"`
	GeminiThoughts   count `json:"thoughtsTokenCount"`

	// Bedrock's Converse.
	BedrockInput      count `json:"inputTokens"`
	BedrockOutput     count `json:"outputTokens"`
	BedrockCacheRead  count `json:"cacheReadInputTokens"`
	BedrockCacheWrite count `json:"cacheWriteInputTokens"`
}

type cacheDetails struct {
	Read  count `json:"cached_tokens"`
	Write count `json:"cache_write_tokens"`
}

// addTo raises the counts to these, and reports whether there were any.
func (u usage) addTo(total *audit.Counts) bool {
	details := cmp.Or(u.PromptDetails, u.InputDetails, u.RealtimeDetails)
	read := cmp.Or(details.Read, u.CacheRead, u.GeminiCached, u.BedrockCacheRead)
	write := cmp.Or(details.Write, u.CacheWrite, u.BedrockCacheWrite)
	input := cmp.Or(u.Prompt, u.Input, u.GeminiPrompt, u.BedrockInput)
	output := cmp.Or(u.Completion, u.Output, u.GeminiCandidates, u.GeminiResponse, u.BedrockOutput)
	if !input.isStated && !output.isStated {
		return false
	}
	output.value += u.GeminiThoughts.value
	if u.Prompt.isStated {
		// Some providers have the tokens of reasoning only in the total.
		output.value = max(output.value, u.Total.value-u.Prompt.value)
	}
	includesCache := u.Prompt.isStated || u.GeminiPrompt.isStated || details != cacheDetails{}
	if includesCache {
		input.value = max(0, input.value-read.value-write.value)
	}
	input.value += u.GeminiToolPrompt.value

	if includesCache && input.isStated {
		total.Input = input.value // It falls if only a later event says how much came from the cache.
	}
	input.raise(&total.Input)
	output.raise(&total.Output)
	read.raise(&total.CacheRead)
	write.raise(&total.CacheWrite)
	return true
}
