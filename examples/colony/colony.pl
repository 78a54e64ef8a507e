# A colony that grows until it is crowded: births and deaths one by one, counted once a day.
# Usage: perl colony.pl GROWTH_RATE CAPACITY SEED
use strict;
use warnings;

my ($growth_rate, $capacity, $seed) = @ARGV;
my ($founders, $death_rate, $days) = (20, 0.1, 20);
srand($seed);

my ($size, $time, $day) = ($founders, 0, 0);
print "day,size\n";
while ($day <= $days) {
    my $births = $size * ($death_rate + $growth_rate);
    my $deaths = $size * ($death_rate + $growth_rate * $size / $capacity);
    $time = $size ? $time - log(1 - rand) / ($births + $deaths) : $days + 1;
    print $day++, ",$size\n" while $day <= $days && $day < $time;
    $size += rand($births + $deaths) < $births ? 1 : -1;
}
