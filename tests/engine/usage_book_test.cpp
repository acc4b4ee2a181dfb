#include "engine/tenancy/usage_book.hpp"

#include "support.hpp"

namespace kvroute {
namespace {

constexpr UsedName kBookedTeam{"team", true}, kBookedModel{"m", true};
constexpr Day kFirstDay = 20'000;

Tally charge_of(std::uint64_t tokens) {
  Tally tally;
  tally[Tally::charged_tokens] = tokens;
  return tally;
}

void tell_all(const UsageBook& from, UsageBook& to, Day today) {
  for (const UsageBook::Share& share : from.shares()) to.merge(share, today);
}

// Routers restart from their files, hear each other out of turn, twice or late, and all meet once a day.
TEST(UsageBooks, add_up_exactly_however_they_hear_of_each_other) {
  check_property([] {
    std::uint64_t runs = 0, total = 0;
    std::array<std::unique_ptr<UsageBook>, 3> books;
    for (auto& book : books) book = std::make_unique<UsageBook>(++runs, 0);
    std::vector<UsageBook::Share> said;
    for (Day today = kFirstDay; today < kFirstDay + 25; today += 1 + any_below(3)) {
      std::uint64_t of_day = 0;
      for (int step = 0; step < 5; ++step) {
        std::unique_ptr<UsageBook>& book = books.at(any_below(3));
        const std::uint64_t tokens = any_below(1000);
        book->take_changed(true);
        book->add(kBookedTeam, "key", kBookedModel, charge_of(tokens), today);
        of_day += tokens;
        std::ranges::copy(book->take_changed(true), std::back_inserter(said));
        books.at(any_below(3))->merge(said.at(any_below(static_cast<int>(said.size()))), today);
        if (any_below(8) != 0) continue;
        const std::unique_ptr<UsageBook> before = std::exchange(book, std::make_unique<UsageBook>(++runs, 0));
        tell_all(*before, *book, today);
        std::ranges::copy(before->shares(), std::back_inserter(said));
      }
      total += of_day;
      for (const auto& to : books) {
        for (const auto& from : books) tell_all(*from, *to, today);
        RC_ASSERT(to->rows().at(0).tally[Tally::charged_tokens] == total);
        RC_ASSERT(to->charged_on(today, kBookedTeam) == of_day);
        RC_ASSERT(to->charged_on(today + 2, kBookedTeam) == 0U);
      }
    }
  });
}

TEST(UsageBooks, do_not_grow_with_the_days) {
  UsageBook book(1, 0);
  for (Day today = kFirstDay; today < kFirstDay + 100; ++today)
    book.add(kBookedTeam, "", kBookedModel, charge_of(1), today);
  EXPECT_EQ(book.shares().size(), UsageBook::kOpenDays + 1);
}

TEST(UsageBooks, give_tenants_beyond_their_limit_one_budget_for_that_day) {
  UsageBook book(1, 0);
  for (std::size_t i = 0; i < UsageBook::kMaxUnlistedRows + 5; ++i)
    book.add({std::to_string(i)}, "", kBookedModel, charge_of(1), kFirstDay);
  book.add({"0"}, "", {"new model"}, charge_of(1), kFirstDay);
  EXPECT_EQ(book.charged_on(kFirstDay, {"0"}), 2);
  EXPECT_EQ(book.charged_on(kFirstDay, {"newcomer"}), 5);
  EXPECT_EQ(book.charged_on(kFirstDay, kBookedTeam), 0);
  book.add({"newcomer"}, "", kBookedModel, charge_of(1), kFirstDay + 1);
  EXPECT_EQ(book.charged_on(kFirstDay + 1, {"newcomer"}), 1);
  EXPECT_EQ(book.charged_on(kFirstDay + 1, {"another"}), 0);
}

}  // namespace
}  // namespace kvroute
