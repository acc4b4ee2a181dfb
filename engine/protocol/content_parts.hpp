#pragma once

#include "engine/protocol/prompt_writer.hpp"

namespace kvroute {

// Such as image_url, input_audio and video: as a part's type, or as a key of a part that has none.
bool names_media(std::string_view word);

// Writes a part of a type that one API has to itself. False if this is not one.
using PartWriter = bool (*)(std::string_view type, const JsonValue& part, PromptWriter& out);

// Writes a message's content: a string, or a list of text, media and other parts, at any depth. A string and a list
// with that one text part are the same content.
void write_content(const JsonValue& content, PromptWriter& out, PartWriter write_own_part = nullptr);

// Whether the server runs one of these tools itself, and counts the input of every round.
bool has_server_tools(const JsonValue& tools);

}  // namespace kvroute
