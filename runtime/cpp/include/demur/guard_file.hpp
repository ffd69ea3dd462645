// Read a guard file, and check that it is whole.
#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "verdict.hpp"

namespace demur::detail {

// zlib's CRC-32, eight bytes a step.
inline std::uint32_t crc_of(std::string_view bytes) {
  static const auto tables = [] {
    std::array<std::array<std::uint32_t, 256>, 8> made{};
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t value = byte;
      for (auto& table : made) {
        for (int bit = 0; bit < 8; ++bit) value = (value >> 1) ^ (value & 1 ? 0xEDB88320u : 0u);
        table[byte] = value;
      }
    }
    return made;
  }();
  const auto* at = reinterpret_cast<const unsigned char*>(bytes.data());
  const auto* end = at + bytes.size();
  std::uint32_t crc = ~0u;
  for (; end - at >= 8; at += 8) {
    crc = tables[7][(at[0] ^ crc) & 255] ^ tables[6][(at[1] ^ (crc >> 8)) & 255] ^
          tables[5][(at[2] ^ (crc >> 16)) & 255] ^ tables[4][at[3] ^ (crc >> 24)] ^
          tables[3][at[4]] ^ tables[2][at[5]] ^ tables[1][at[6]] ^ tables[0][at[7]];
  }
  for (; at < end; ++at) crc = (crc >> 8) ^ tables[0][(*at ^ crc) & 255];
  return ~crc;
}

inline std::string read_file(const std::filesystem::path& path) {
  std::error_code problem;
  const auto size = std::filesystem::file_size(path, problem);
  std::string content(problem ? 0 : size, '\0');
  std::ifstream file(path, std::ios::binary);
  if (problem || !file.read(content.data(), static_cast<std::streamsize>(content.size()))) {
    throw Error("Cannot read " + path.string() + ". Give the file that `demur export` wrote.");
  }
  return content;
}

inline Error damaged(const std::filesystem::path& path) {
  return Error(path.string() + " is damaged, or another tool has changed it: it does not match " +
               "its checksum. Copy the guard again.");
}

// Whether the file ends in a checksum, as docs/file-format.md defines it. A wrong one throws.
inline bool check_digest(std::string_view content, const std::filesystem::path& path) {
  constexpr std::string_view kEntry =
      "\x72\x17\x0a\x0b"
      "demur/crc32"
      "\x12\x08";
  if (content.size() < kEntry.size() + 8) return false;
  const std::size_t covered = content.size() - kEntry.size() - 8;
  if (content.substr(covered, kEntry.size()) != kEntry) return false;
  char digits[9];
  std::snprintf(digits, sizeof digits, "%08lx",
                static_cast<unsigned long>(crc_of(content.substr(0, covered))));
  if (content.substr(content.size() - 8) != digits) throw damaged(path);
  return true;
}

}  // namespace demur::detail
