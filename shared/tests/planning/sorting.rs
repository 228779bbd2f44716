use migdeck_shared::short;

#[test]
fn every_list_of_up_to_six_is_sorted_as_the_standard_stable_sort_does() {
    for length in 0..=6 {
        for digits in 0..4_u32.pow(length) {
            let mut ours = Vec::from_iter((0..length).map(|at| (digits >> (2 * at) & 3, at)));
            let mut standard = ours.clone();
            short::sort_by_key(&mut ours, |item| item.0);
            standard.sort_by_key(|item| item.0);
            assert_eq!(ours, standard);
        }
    }
}
